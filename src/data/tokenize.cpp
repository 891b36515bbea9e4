// Tokenizing goes in rounds, so that memory does not grow with the files. In each, rank 0 reads on and deals every rank
// a parcel of chunks; the ranks' threads encode them; and rank 0 collects the rows in order and stores them.
#include <algorithm>
#include <atomic>
#include <thread>

#include <omp.h>

#include <shale/data/bytes.h>
#include <shale/data/formats/formats.h>
#include <shale/data/progress.h>
#include <shale/data/row_fitter.h>
#include <shale/data/tokenize.h>

namespace shale {
namespace {

namespace fs = std::filesystem;

// Each thread needs a few MiB, and this many already outrun the rank that reads and writes.
constexpr int max_threads = 16;
constexpr int64_t parcel_bytes_per_thread = 512 * kib;
// Where rows are very long, a parcel may grow this far to have a chunk for each thread.
constexpr int64_t parcel_bytes_of_long_rows = 16 * mib;

void put_chunk(std::string& parcel, const Chunk& chunk) {
  put_array(parcel, chunk.file);
  parcel += bytes_of(chunk.place);
  put_array(parcel, chunk.text);
}

Chunk take_chunk(ByteReader& parcel) {
  return {parcel.take_array<std::string>(), parcel.take<Chunk::Place>(), parcel.take_array<std::string>()};
}

void put_encoded(std::string& parcel, const EncodedChunk& chunk) {
  parcel.append(bytes_of(chunk.dropped_bytes)).append(bytes_of(chunk.seen_columns)).append(bytes_of(chunk.rows.size()));
  for (const Row& row : chunk.rows) {
    put_array(parcel, row.ids);
    put_array(parcel, row.labels);
  }
}

EncodedChunk take_encoded(ByteReader& parcel) {
  EncodedChunk chunk{.dropped_bytes = parcel.take<int64_t>(), .seen_columns = parcel.take<uint64_t>()};
  chunk.rows.resize(parcel.take<size_t>());
  for (Row& row : chunk.rows) row = {parcel.take_array<decltype(row.ids)>(), parcel.take_array<decltype(row.labels)>()};
  return chunk;
}

void send_parcel(const World& world, std::string_view parcel, int to) {
  world.send(std::as_bytes(std::span(bytes_of(parcel.size()))), to);
  world.send(std::as_bytes(std::span(parcel)), to);
}

std::string receive_parcel(const World& world, int from) {
  size_t size = 0;
  world.receive(std::as_writable_bytes(std::span(&size, 1)), from);
  std::string parcel(size, '\0');
  world.receive(std::as_writable_bytes(std::span(parcel)), from);
  return parcel;
}

// Holds a failure back until the others can be told, since they are waiting for this rank's messages.
class DeferredFailure {
 public:
  // Does nothing after a failure.
  void attempt(const std::function<void()>& work) {
    try {
      if (!failure_) work();
    } catch (const std::exception&) {
      failure_ = std::current_exception();
    }
  }

  void rethrow() const {
    if (failure_) std::rethrow_exception(failure_);
  }

 private:
  std::exception_ptr failure_;
};

// With one thread for each encoder. Of several faults, the first in the file is thrown.
std::string encode_parcel(std::string_view parcel, std::span<RowEncoder> encoders) {
  std::vector<Chunk> chunks;
  for (ByteReader reader(parcel); !reader.empty();) chunks.push_back(take_chunk(reader));

  std::vector<std::string> results(chunks.size());
  std::vector<DeferredFailure> failures(chunks.size());
  std::atomic<size_t> next = 0;
  const auto work = [&](RowEncoder& encoder) {
    for (size_t at = next++; at < chunks.size(); at = next++) {
      results[at] = bytes_of(chunks[at].place);
      failures[at].attempt([&] { put_encoded(results[at], encoder.encode(chunks[at])); });
    }
  };
  {
    std::vector<std::jthread> threads;
    for (size_t i = 1; i < std::min(encoders.size(), chunks.size()); ++i)
      threads.emplace_back(work, std::ref(encoders[i]));
    work(encoders.front());
  }

  std::string encoded;
  for (size_t at = 0; at < chunks.size(); ++at) {
    failures[at].rethrow();
    encoded += std::exchange(results[at], {});
  }
  return encoded;
}

// Rank 0's side: the files at one end, and the store at the other.
class Dealer {
 public:
  Dealer(const StoreInputs& inputs, std::span<const fs::path> stores, const DatasetOptions& options,
         RowEncoder& encoder)
      : inputs_(inputs),
        encoder_(encoder),
        unopened_(inputs.data_files()),
        sorter_(stores, options),
        progress_("tokenizing", unopened_) {}

  bool has_more() const { return reader_ || !unopened_.empty(); }

  std::string deal(int64_t threads) {
    std::string parcel;
    int64_t chunks = 0;
    const auto wanted_bytes = [&] {
      return chunks < threads ? parcel_bytes_of_long_rows : threads * parcel_bytes_per_thread;
    };
    while (has_more() && std::ssize(parcel) < wanted_bytes()) {
      if (!reader_) {
        reader_ = open_data_file(unopened_.front(), encoder_);
        unopened_ = unopened_.subspan(1);
      }
      if (const std::optional<Chunk> chunk = reader_()) {
        put_chunk(parcel, *chunk);
        ++chunks;
      } else {
        reader_ = nullptr;
      }
    }
    return parcel;
  }

  void collect(std::string_view parcel) {
    for (ByteReader reader(parcel); !reader.empty();) {
      const auto place = reader.take<Chunk::Place>();
      sorter_.add(place, take_encoded(reader));
      progress_.advance(place.file_bytes);
    }
  }

  void finish() {
    inputs_.check_unchanged();
    sorter_.publish();
  }

 private:
  const StoreInputs& inputs_;
  RowEncoder& encoder_;
  std::span<const fs::path> unopened_;
  ChunkReader reader_;
  RowSorter sorter_;
  Progress progress_;
};

void lead_round(Dealer& dealer, std::span<RowEncoder> encoders, const World& world, DeferredFailure& failure) {
  const auto deal = [&] {
    std::string parcel;
    failure.attempt([&] { parcel = dealer.deal(std::ssize(encoders)); });
    return parcel;
  };
  const std::string own = deal();
  for (int rank = 1; rank < world.size(); ++rank) send_parcel(world, deal(), rank);
  failure.attempt([&] { dealer.collect(encode_parcel(own, encoders)); });
  for (int rank = 1; rank < world.size(); ++rank) {
    const std::string encoded = receive_parcel(world, rank);
    failure.attempt([&] { dealer.collect(encoded); });
  }
}

void join_round(std::span<RowEncoder> encoders, const World& world, DeferredFailure& failure) {
  const std::string parcel = receive_parcel(world, 0);
  std::string encoded;
  failure.attempt([&] { encoded = encode_parcel(parcel, encoders); });
  send_parcel(world, encoded, 0);
}

}  // namespace

void tokenize_files(const std::optional<StoreInputs>& inputs, std::span<const fs::path> stores,
                    const DatasetOptions& options, const World& world) {
  const int threads = options.threads > 0 ? options.threads : omp_get_max_threads();
  std::vector<RowEncoder> encoders(std::min(threads, max_threads), RowEncoder(options));
  std::optional<Dealer> dealer;
  world.together([&] {
    if (inputs) dealer.emplace(*inputs, stores, options, encoders.front());
  });

  do {
    DeferredFailure failure;
    if (dealer) {
      lead_round(*dealer, encoders, world, failure);
    } else {
      join_round(encoders, world, failure);
    }
    world.together([&] { failure.rethrow(); });
  } while (!world.broadcast(dealer && dealer->has_more() ? "more" : "").empty());

  world.together([&] {
    if (dealer) dealer->finish();
  });
}

}  // namespace shale
