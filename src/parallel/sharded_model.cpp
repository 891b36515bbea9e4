#include <shale/parallel/sharded_model.h>
#include <shale/runtime/error.h>

namespace shale {

// The buckets of one unit.
class ShardedModel::Host final : public Residence {
 public:
  Host(ShardedModel& model, Unit& unit) : model_(model), unit_(unit) {
    for (const Keeping keeping : {Keeping::trained, Keeping::frozen, Keeping::nf4}) {
      std::vector<Parameter*> alike;
      for (Parameter& parameter : unit.parameters()) {
        if (parameter.keeping() == keeping) alike.push_back(&parameter);
      }
      if (alike.empty()) continue;
      weights_.push_back(&model.weights_.emplace_back(std::move(alike), model.sharding_));
      size_ += weights_.back()->layout().size();
    }
    if (trained() != nullptr && model.sharding_.options.training)
      gradient.emplace(trained()->layout(), model.sharding_);
    unit_.reside_in(this);
  }
  ~Host() override { unit_.reside_in(nullptr); }

  int64_t size() const { return size_; }
  const WeightShard* trained() const { return unit_.trains() ? weights_.front() : nullptr; }

  void prefetch() {
    for (WeightShard* bucket : weights_) bucket->prefetch();
  }
  void fetch() override {
    range_ = model_.device().annotate(unit_.name());
    prefetch();
    for (WeightShard* bucket : weights_) bucket->fetch();
    model_.prefetch_after(*this);
  }
  void release() override {
    for (WeightShard* bucket : weights_) bucket->release();
    range_ = nullptr;
  }

  void expect_gradients() override { ++expected_; }
  void open_gradients() override {
    if (!model_.sharding_.options.training) throw Error("{} was not sharded for training", unit_.name());
    if (!gradient) return;
    // One bucket is reduced while the next is filled.
    model_.await_reductions(1);
    gradient->open();
  }
  void close_gradients() override {
    expected_ = larger(expected_ - 1, 0);
    if (!gradient) return;
    if (std::optional<Reduction> reduction = gradient->close(model_.in_last_pass_ && expected_ == 0)) {
      model_.reductions_.push_back(*std::move(reduction));
    }
  }

  std::optional<GradientShard> gradient;

 private:
  ShardedModel& model_;
  Unit& unit_;
  std::vector<WeightShard*> weights_;
  int64_t size_ = 0;
  int64_t expected_ = 0;
  std::shared_ptr<void> range_;
};

ShardedModel::ShardedModel(Module& model, StoreRoom& store, const Mesh& mesh, ShardOptions options)
    : sharding_{store, mesh, std::move(options)} {
  for (Unit& unit : model.seal()) {
    largest_unit_ = larger(largest_unit_, hosts_.emplace_back(std::make_unique<Host>(*this, unit))->size());
  }
}

ShardedModel::~ShardedModel() = default;

std::vector<ParameterShard> ShardedModel::shards() const {
  const Communicator& replicas = sharding_.mesh.replicas();
  std::vector<ParameterShard> shards;
  for (const auto& host : hosts_) {
    const WeightShard* bucket = host->trained();
    if (bucket == nullptr) continue;
    for (const auto& [source, first, count, offset] : bucket->layout().spans_of(sharding_.ranks().rank())) {
      // By name, so that the replicas take about equal shares.
      const bool owned = static_cast<int>(key_for(first, source->names.front()) % replicas.size()) == replicas.rank();
      shards.push_back({bucket->shelf().slice(offset, count),
                        host->gradient ? host->gradient->shelf().slice(offset, count) : Shelf(), source->shape,
                        source->names.front(), first, owned});
    }
  }
  return shards;
}

void ShardedModel::mark_changed() {
  for (WeightShard& bucket : weights_) {
    if (bucket.trained()) bucket.mark_changed();
  }
}

void ShardedModel::prefetch_after(Host& host) {
  if (fetches_ >= order_.size() || order_[fetches_] != &host) {
    order_.resize(fetches_);
    order_.push_back(&host);
  }
  if (++fetches_ == order_.size()) return;

  Host& next = *order_[fetches_];
  next.prefetch();
  // The work of a tiny unit, such as the final norm, is too short to hide the gather of the one after it.
  const bool tiny = next.size() * 16 < largest_unit_;
  if (tiny && fetches_ + 1 < order_.size()) order_[fetches_ + 1]->prefetch();
}

void ShardedModel::begin_accumulation(int64_t step) {
  in_last_pass_ = false;
  // Replicas must round alike.
  uint64_t key = random_bits(random_bits(~sharding_.options.seed, sharding_.ranks().rank()), step);
  for (const auto& host : hosts_) {
    if (host->gradient) host->gradient->forget(key = random_bits(key, 1));
  }
}

void ShardedModel::end_pass() {
  fetches_ = 0;
  // A pass that took another way than the last leaves a prefetched unit, whose weights are about to go stale.
  for (WeightShard& bucket : weights_) bucket.release();
}

void ShardedModel::end_accumulation() {
  begin_last_pass();
  for (const auto& host : hosts_) {
    if (!host->gradient || host->gradient->complete()) continue;
    // The last pass did not use the unit, and so adds zeros.
    host->open_gradients();
    host->close_gradients();
  }
  await_reductions(0);
}

void ShardedModel::await_reductions(size_t left_under_way) {
  for (; reductions_.size() > left_under_way; reductions_.pop_front()) {
    device().compute_stream().wait(reductions_.front().done);
  }
}

}  // namespace shale
