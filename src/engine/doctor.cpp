#include <array>
#include <chrono>

#include <unistd.h>

#include <shale/engine/console.h>
#include <shale/engine/doctor.h>
#include <shale/engine/hardware.h>
#include <shale/runtime/cpu/processor.h>
#include <shale/runtime/tensor.h>

namespace shale {
namespace {

std::string describe_rank(const Device& device, const World& world) {
  std::array<char, 256> host{};
  gethostname(host.data(), host.size() - 1);
  const CoreShare share = fit_threads_to_cores(world);
  return fmt::format("rank {} on {}: {}; {} of {} cores, open to {} of the ranks", world.rank(), host.data(),
                     device.description(), share.cores, share.host_cores, share.sharers);
}

class Rounds {
 public:
  Rounds(const Hardware& hardware, const World& world, Console& console)
      : device_(*hardware.device), ranks_(*hardware.ranks), world_(world), console_(console) {}

  void run_all() {
    const int ranks = world_.size();
    const int64_t own_start = world_.rank() * part_;
    const auto sum_at = [&](int64_t index) {
      float sum = 0;
      for (int rank = 0; rank < ranks; ++rank) sum += value(rank, index);
      return sum;
    };
    run(
        "all-gather", 0, part_ * ranks, [&](int64_t index) { return value(static_cast<int>(index / part_), index); },
        [&](View all, Stream& stream) { ranks_.all_gather(ranks_.part_of(all, world_.rank()), all, stream); });
    run("reduce-scatter", own_start, part_, sum_at,
        [&](View all, Stream& stream) { ranks_.reduce_scatter(all, ranks_.part_of(all, world_.rank()), stream); });
    run("all-reduce", 0, part_ * ranks, sum_at, [&](View all, Stream& stream) { ranks_.all_reduce(all, stream); });
  }

 private:
  // Small integers, whose sums are exact in any order.
  static float value(int rank, int64_t index) { return static_cast<float>(random_bits(rank, index) % 64); }

  // Checks `count` results from `first`.
  void run(const char* name, int64_t first, int64_t count, const std::function<float(int64_t)>& expected,
           const std::function<void(View, Stream&)>& collective) {
    std::vector<float> mine(part_ * world_.size());
    for (int64_t index = 0; index < std::ssize(mine); ++index) mine[index] = value(world_.rank(), index);
    std::chrono::duration<double> took{};
    Tensor values;
    // The first round also opens the connections.
    for (int round = 0; round < 2; ++round) {
      values = Tensor::upload(device_, mine);
      device_.synchronize();
      world_.barrier();
      const auto started = std::chrono::steady_clock::now();
      collective(values, device_.gather_stream());
      device_.synchronize();
      took = std::chrono::steady_clock::now() - started;
    }
    const std::vector<float> results = values.download();
    world_.together([&] {
      for (int64_t index = first; index < first + count; ++index) {
        if (results[index] == expected(index)) continue;
        throw Error("{} gave rank {} the value {} at {}, not {}", name, world_.rank(), results[index], index,
                    expected(index));
      }
    });
    const auto bytes = static_cast<double>(View(values).bytes());
    console_.say(fmt::format("{:<15} right  {:.0f} MiB in {:.2f} ms, {:.2f} GB/s", name, bytes / mib,
                             took.count() * 1e3, bytes / took.count() / 1e9));
  }

  Device& device_;
  Communicator& ranks_;
  const World& world_;
  Console& console_;
  int64_t part_ = round_up(8 * mib / world_.size(), 64);
};

}  // namespace

void doctor(DeviceChoice choice, const World& world) {
  const Hardware hardware(choice, world);
  Console console(world.rank() == 0);
  world.or_abort([&] {
    console.say(hardware.summary);
    console.say(fmt::format("{}, {}", World::library_version(), hardware.device->libraries()));
    for (const std::string& rank : world.all_gather(describe_rank(*hardware.device, world))) console.say(rank);
    if (world.size() == 1) return console.say("One rank needs no collectives; start more with mpirun to test them");
    Rounds(hardware, world, console).run_all();
  });
}

}  // namespace shale
