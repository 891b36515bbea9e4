#include <cstdlib>
#include <cstring>

#include <nccl.h>

#include <shale/runtime/cuda/device.h>
#include <shale/runtime/cuda/nccl.h>
#include <shale/runtime/world.h>

namespace shale::cuda {
namespace {

void check_nccl(ncclResult_t status, const char* call) {
  if (status == ncclSuccess) return;
  throw Error("{} failed: {}. {} (NCCL_DEBUG=INFO tells more)", call, ncclGetErrorString(status),
              ncclGetLastError(nullptr));
}

// Spares a single rank the seconds and the memory that NCCL takes to start.
class Alone final : public Communicator {
 public:
  Alone() : Communicator(0, 1) {}

 private:
  std::unique_ptr<Communicator> split(int /*color*/, int /*rank*/, int /*size*/) override {
    return std::make_unique<Alone>();
  }
  void queue_all_gather(View mine, View whole, Stream& stream) override { copy(mine, whole, stream); }
  void queue_reduce_scatter(View whole, View mine, Stream& stream) override { copy(whole, mine, stream); }
  void queue_all_reduce(View /*values*/, Stream& /*stream*/) override {}
  void queue_all_to_all(const std::vector<Exchange>& exchanges, Stream& stream) override {
    copy(exchanges.front().sent, exchanges.front().received, stream);
  }

  static void copy(View from, View to, Stream& stream) {
    check(cudaMemcpyAsync(to.data, from.data, from.bytes(), cudaMemcpyDeviceToDevice, native(stream)),
          "cudaMemcpyAsync");
  }
};

// One NCCL communicator runs its calls in the order they were made, even on different streams.
class NcclCommunicator final : public Communicator {
 public:
  explicit NcclCommunicator(const World& world) : Communicator(world.rank(), world.size()) {
    ncclUniqueId id{};
    world.together([&] {
      if (rank() == 0) check_nccl(ncclGetUniqueId(&id), "ncclGetUniqueId");
    });
    const std::string shared_id = world.broadcast({id.internal, sizeof(id.internal)});
    std::memcpy(id.internal, shared_id.data(), sizeof(id.internal));
    check_nccl(ncclCommInitRank(&comm_, size(), id, rank()), "ncclCommInitRank");
  }
  NcclCommunicator(ncclComm_t parent, int color, int rank, int size) : Communicator(rank, size) {
    check_nccl(ncclCommSplit(parent, color, rank, &comm_, nullptr), "ncclCommSplit");
  }
  ~NcclCommunicator() override { ncclCommDestroy(comm_); }

 private:
  std::unique_ptr<Communicator> split(int color, int rank, int size) override {
    if (size == 1) return std::make_unique<Alone>();
    return std::make_unique<NcclCommunicator>(comm_, color, rank, size);
  }
  void queue_all_gather(View mine, View whole, Stream& stream) override {
    check_nccl(ncclAllGather(mine.data, whole.data, mine.bytes(), ncclUint8, comm_, native(stream)), "ncclAllGather");
  }
  void queue_reduce_scatter(View whole, View mine, Stream& stream) override {
    check_nccl(ncclReduceScatter(whole.data, mine.data, mine.size(), ncclFloat32, ncclSum, comm_, native(stream)),
               "ncclReduceScatter");
  }
  void queue_all_reduce(View values, Stream& stream) override {
    check_nccl(ncclAllReduce(values.data, values.data, values.size(), ncclFloat32, ncclSum, comm_, native(stream)),
               "ncclAllReduce");
  }

  void queue_all_to_all(const std::vector<Exchange>& exchanges, Stream& stream) override {
    check_nccl(ncclGroupStart(), "ncclGroupStart");
    // Both sides of a pair know its size, and so leave out an empty message alike.
    for (int peer = 0; peer < size(); ++peer) {
      const auto& [sent, received] = exchanges[peer];
      if (sent.size() > 0)
        check_nccl(ncclSend(sent.data, sent.bytes(), ncclUint8, peer, comm_, native(stream)), "ncclSend");
      if (received.size() > 0) {
        check_nccl(ncclRecv(received.data, received.bytes(), ncclUint8, peer, comm_, native(stream)), "ncclRecv");
      }
    }
    check_nccl(ncclGroupEnd(), "ncclGroupEnd");
  }

  ncclComm_t comm_ = nullptr;
};

}  // namespace

std::unique_ptr<Communicator> connect_over_nccl(const World& world, bool ranks_share_a_gpu) {
  if (world.size() == 1) return std::make_unique<Alone>();
  // Two communicators on different streams could otherwise start in different orders on two GPUs, and wait for ever.
  setenv("NCCL_LAUNCH_ORDER_IMPLICIT", "1", 0);
  if (ranks_share_a_gpu) {
    // NCCL refuses two ranks on one GPU, unless it takes them for different hosts; then they talk through sockets.
    setenv("NCCL_HOSTID", fmt::format("shale-rank-{}", world.rank()).c_str(), 1);
    setenv("NCCL_NET", "Socket", 0);
    if (world.local_size() == world.size()) setenv("NCCL_SOCKET_IFNAME", "lo", 0);
  }
  return std::make_unique<NcclCommunicator>(world);
}

std::string nccl_version() {
  int version = 0;
  check_nccl(ncclGetVersion(&version), "ncclGetVersion");
  return fmt::format("NCCL {}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

}  // namespace shale::cuda
