#include <algorithm>
#include <numeric>

#include <shale/kernels/arithmetic.h>
#include <shale/parallel/tables/picks.h>
#include <shale/parallel/tables/table_exchange.h>
#include <shale/runtime/error.h>

namespace shale {
namespace {

using Request = TableHome::Request;
using SomeRequests = std::span<const Request* const>;

// Calls `visit` with each row of the result, and the range of the feature's ids that make it.
template <class Visit>
void each_bag(const TableLookup& lookup, Visit visit) {
  const std::span<const int32_t> offsets = lookup.feature.offsets;
  const int64_t rows = lookup.rows();
  if (lookup.pools()) {
    for (int64_t row = 0; row < rows; ++row) visit(row, offsets[row], offsets[row + 1]);
  } else {
    for (int64_t row = 0; row < rows; ++row) visit(row, row, row + 1);
  }
}

std::vector<int32_t> ids_of(SomeRequests requests) {
  std::vector<int32_t> ids;
  for (const Request* request : requests) {
    const TableLookup& lookup = request->lookup;
    if (ids.size() + lookup.feature.ids.size() > INT32_MAX) {
      throw Error("the table {} cannot look up over {} ids at once; use smaller passes", lookup.table->name(),
                  INT32_MAX);
    }
    ids.insert(ids.end(), lookup.feature.ids.begin(), lookup.feature.ids.end());
  }
  return ids;
}

std::vector<float> weights_of(SomeRequests requests, size_t count) {
  std::vector<float> weights;
  for (size_t first = 0; const Request* request : requests) {
    const TableLookup& lookup = request->lookup;
    const bool averages = lookup.pools() && lookup.pooling == Pooling::mean;
    if (averages || !lookup.feature.weights.empty()) {
      weights.resize(count, 1);
      std::ranges::copy(lookup.feature.weights, weights.data() + first);
    }
    if (averages) {
      each_bag(lookup, [&](int64_t /*row*/, int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) weights[first + i] /= static_cast<float>(end - begin);
      });
    }
    first += lookup.feature.ids.size();
  }
  return weights;
}

std::vector<int32_t> result_rows_of(SomeRequests requests, size_t count, int64_t grain) {
  std::vector<int32_t> rows(count);
  for (int32_t* own = rows.data(); const Request* request : requests) {
    const int64_t first = request->first / grain;
    const int64_t step = request->stride / grain;
    each_bag(request->lookup, [&](int64_t row, int64_t begin, int64_t end) {
      std::fill(own + begin, own + end, static_cast<int32_t>(first + row * step));
    });
    own += request->lookup.feature.ids.size();
  }
  return rows;
}

// Numbers rows of `width` that lie one after another from element `first`, in grains.
void number_rows(std::span<int32_t> rows, int64_t first, int64_t width, int64_t grain) {
  const int64_t step = width / grain;
  for (int64_t next = first / grain; int32_t& row : rows) row = static_cast<int32_t>(std::exchange(next, next + step));
}

}  // namespace

void TableExchange::forward(Requests requests, const Tensor& results, bool with_backward) {
  for (TableShard& shard : shards_) add_use(shard, requests, with_backward);
  exchange_counts();
  const Mailbox rows = exchange_rows(exchange_ids());
  for (size_t index = 0; index < uses_.size(); ++index) pool(index, rows, results);
}

void TableExchange::add_use(TableShard& shard, Requests requests, bool with_backward) {
  Use use{&shard, with_backward && shard.trained};
  for (const Request& request : requests) {
    if (request.lookup.table != shard.table) continue;
    use.requests.push_back(&request);
    use.result_grain = std::gcd(use.result_grain, std::gcd(request.first, request.stride));
  }
  if (use.requests.empty()) return;

  const std::vector<int32_t> ids = ids_of(use.requests);
  use.groups = IdGroups::of(ids, shard.table->rows(), device_);
  use.weights = weights_of(use.requests, ids.size());
  if (use.learns) use.result_rows = result_rows_of(use.requests, ids.size(), use.result_grain);
  use.links.resize(ranks_.size());
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    if (!use.learns && !rows_pass(use, peer)) continue;
    const TablePiece& piece = shard.plan.pieces[peer];
    const int64_t first = use.groups.groups_below(piece.first_row);
    use.links[peer] = {first, use.groups.groups_below(piece.first_row + piece.rows) - first};
    grain_ = std::gcd(grain_, piece.columns);
    travels_ |= peer != ranks_.rank();
  }
  uses_.push_back(std::move(use));
}

// There is a count for each of the model's tables, so that ranks that look up different ones learn of it.
void TableExchange::exchange_counts() {
  constexpr int32_t unused = -1;
  const auto place = [&](int peer, const TableShard& shard) {
    return peer * shards_.size() + (&shard - shards_.data());
  };
  std::vector<int32_t> sent(ranks_.size() * shards_.size(), unused);
  // Meta plans for every rank to ask of this one as much as it asks of itself.
  std::vector<int32_t> received = sent;
  for (const Use& use : uses_) {
    for (int peer = 0; peer < ranks_.size(); ++peer) {
      const bool asks = use.learns || rows_pass(use, peer);
      sent[place(peer, *use.shard)] = static_cast<int32_t>(use.links[peer].sent);
      received[place(peer, *use.shard)] = asks ? static_cast<int32_t>(use.links[ranks_.rank()].sent) : 0;
    }
  }
  if (travels_) {
    const Tensor counts = Tensor::upload(device_, sent).reshape({ranks_.size(), std::ssize(shards_)});
    const Tensor arrived = tensor_like(counts);
    const std::vector<int64_t> one_each(ranks_.size(), 1);
    ranks_.all_to_all(counts, one_each, arrived, one_each, device_.compute_stream());
    received = arrived.download_integers(std::move(received));
  }
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    for (const TableShard& shard : shards_) {
      if ((sent[place(peer, shard)] == unused) == (received[place(peer, shard)] == unused)) continue;
      throw Error("only one of ranks {} and {} looks up the table {}; all must, with no ids if they have none",
                  ranks_.rank(), peer, shard.table->name());
    }
    for (Use& use : uses_) use.links[peer].received = received[place(peer, *use.shard)];
  }
}

Mailbox TableExchange::exchange_ids() {
  Mailbox mailbox(
      device_, ranks_, DType::i32, uses_.size(), [&](int peer, size_t index) { return uses_[index].links[peer].sent; },
      [&](int peer, size_t index) { return uses_[index].links[peer].received; });
  std::vector<int32_t> ids(mailbox.all().size());
  for (size_t index = 0; index < uses_.size(); ++index) {
    const Use& use = uses_[index];
    for (int peer = 0; peer < ranks_.size(); ++peer) {
      const auto first_row = static_cast<int32_t>(use.shard->plan.pieces[peer].first_row);
      std::ranges::transform(std::span(use.groups.ids).subspan(use.links[peer].first_sent, use.links[peer].sent),
                             ids.data() + mailbox.outgoing_at(peer, index), [=](int32_t id) { return id - first_row; });
    }
  }
  device_.upload(std::as_bytes(std::span(ids)), mailbox.all().data());
  deliver(mailbox);

  // Read now, while the device has just been waited for, so that backward need not wait.
  if (travels_ && std::ranges::any_of(uses_, &Use::learns)) ids = mailbox.all().download_integers(std::move(ids));
  for (size_t index = 0; index < uses_.size(); ++index) {
    Use& use = uses_[index];
    for (int peer = 0; use.learns && peer < ranks_.size(); ++peer) {
      const int32_t* first = ids.data() + mailbox.incoming_at(peer, index);
      use.received_ids.insert(use.received_ids.end(), first, first + use.links[peer].received);
    }
  }
  return mailbox;
}

Mailbox TableExchange::exchange_rows(const Mailbox& ids) const {
  const auto outgoing = [&](int peer, size_t index) {
    const Use& use = uses_[index];
    return rows_pass(use, peer) ? use.links[peer].received * use.shard->piece.columns : 0;
  };
  const auto incoming = [&](int peer, size_t index) {
    const Use& use = uses_[index];
    return rows_pass(use, peer) ? use.links[peer].sent * use.columns_at(peer) : 0;
  };
  Mailbox rows(device_, ranks_, compute_, uses_.size(), outgoing, incoming);
  for (size_t index = 0; index < uses_.size(); ++index) {
    const TableShard& shard = *uses_[index].shard;
    for (int peer = 0; peer < ranks_.size(); ++peer) {
      if (outgoing(peer, index) == 0) continue;
      const Tensor wanted = ids.incoming(peer, index);
      sum_picked(shard.values, {.sources = wanted},
                 rows.outgoing(peer, index).reshape({wanted.size(), shard.piece.columns}));
    }
  }
  deliver(rows);
  return rows;
}

void TableExchange::pool(size_t index, const Mailbox& rows, const Tensor& results) const {
  const Use& use = uses_[index];
  const View arrived = in_grains(rows.all(), grain_);
  const Tensor weights = upload_any(device_, use.weights);
  std::vector<int32_t> places(use.groups.size());
  std::vector<int32_t> sources(use.groups.members.size());
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    const TablePiece& piece = use.shard->plan.pieces[peer];
    if (rows_pass(use, peer)) {
      number_rows(std::span(places).subspan(use.links[peer].first_sent, use.links[peer].sent),
                  rows.incoming_at(peer, index), piece.columns, grain_);
    }
    // Pieces of the same columns are pooled together, once all their rows have places.
    const bool complete = use.shard->divides_columns() || peer + 1 == ranks_.size();
    if (!complete || piece.columns == 0) continue;

    std::ranges::transform(use.groups.group_of, sources.begin(), [&](int32_t group) { return places[group]; });
    const Tensor all_sources = Tensor::upload(device_, sources);
    for (int64_t first = 0; const Request* request : use.requests) {
      const TableLookup& lookup = request->lookup;
      const int64_t count = std::ssize(lookup.feature.ids);
      const Picks picks{lookup.pools() ? Tensor::upload(device_, lookup.feature.offsets) : Tensor(),
                        all_sources.slice_columns(first, count),
                        weights ? weights.slice_columns(first, count) : Tensor()};
      const View out{results.data(), results.dtype(), lookup.rows(), lookup.width(), request->stride};
      sum_picked(arrived, picks, out.slice_columns(request->first + piece.first_column, piece.columns));
      first += count;
    }
  }
}

void TableExchange::backward(const Tensor& gradient) {
  const auto outgoing = [&](int peer, size_t index) {
    const Use& use = uses_[index];
    return use.learns ? use.links[peer].sent * use.columns_at(peer) : 0;
  };
  const auto incoming = [&](int peer, size_t index) {
    const Use& use = uses_[index];
    return use.learns ? use.links[peer].received * use.shard->piece.columns : 0;
  };
  const Mailbox gradients(device_, ranks_, DType::f32, uses_.size(), outgoing, incoming);
  for (size_t index = 0; index < uses_.size(); ++index) {
    if (uses_[index].learns) send_gradients(index, gradient, gradients);
  }
  deliver(gradients);
  for (size_t index = 0; index < uses_.size(); ++index) {
    if (uses_[index].learns) receive_gradients(index, gradients);
  }
}

void TableExchange::send_gradients(size_t index, const Tensor& gradient, const Mailbox& gradients) const {
  const Use& use = uses_[index];
  const View results = in_grains(gradient, use.result_grain);
  const Tensor starts = Tensor::upload(device_, use.groups.starts);
  const Tensor sources = Tensor::upload(device_, use.groups.by_member(use.result_rows));
  const Tensor weights = upload_any(device_, use.groups.by_member(use.weights));
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    const Link& link = use.links[peer];
    const TablePiece& piece = use.shard->plan.pieces[peer];
    const Tensor parcel = gradients.outgoing(peer, index);
    if (use.shard->replicated() && peer > 0) {
      kernels::copy(device_, gradients.outgoing(0, index), parcel);
    } else if (parcel.size() > 0) {
      sum_picked(results.slice_columns(piece.first_column, piece.columns),
                 {starts.slice_columns(link.first_sent, link.sent + 1), sources, weights},
                 parcel.reshape({link.sent, piece.columns}));
    }
  }
}

void TableExchange::receive_gradients(size_t index, const Mailbox& gradients) const {
  const Use& use = uses_[index];
  std::vector<int32_t> places(use.received_ids.size());
  int64_t first = 0;
  for (int peer = 0; peer < ranks_.size(); ++peer) {
    const int64_t count = use.links[peer].received;
    number_rows(std::span(places).subspan(first, count), gradients.incoming_at(peer, index), use.shard->piece.columns,
                grain_);
    first += count;
  }
  use.shard->gradient.add(use.received_ids, places, in_grains(gradients.all(), grain_));
}

void TableExchange::deliver(const Mailbox& mailbox) const {
  if (travels_) mailbox.deliver();
}

}  // namespace shale
