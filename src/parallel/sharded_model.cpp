#include <shale/parallel/sharded_model.h>

namespace shale {

// Passes a unit's requests on to the schedule.
class ShardedModel::Host final : public Residence {
 public:
  Host(ShardedModel& model, ShardedUnit& shard, Unit& unit) : model_(model), shard_(shard), unit_(unit) {
    unit_.reside_in(this);
  }
  ~Host() override { unit_.reside_in(nullptr); }

  void fetch() override {
    range_ = model_.device_.annotate(unit_.name());
    model_.fetch(shard_);
  }
  void release() override {
    shard_.release();
    range_ = nullptr;
  }
  void open_gradients() override {
    // One bucket is reduced while the next is filled.
    model_.await_reductions(1);
    shard_.open_gradients();
  }
  void close_gradients() override {
    if (Reduction reduction = shard_.close_gradients(); reduction.bucket) {
      model_.reductions_.push_back(std::move(reduction));
    }
  }

 private:
  ShardedModel& model_;
  ShardedUnit& shard_;
  Unit& unit_;
  std::shared_ptr<void> range_;
};

ShardedModel::ShardedModel(Module& model, Device& device, Communicator& ranks, ShardOptions options)
    : device_(device), ranks_(ranks), options_(options) {
  for (Unit& unit : model.seal()) {
    ShardedUnit& shard = units_.emplace_back(unit, device, ranks, options);
    hosts_.push_back(std::make_unique<Host>(*this, shard, unit));
    largest_unit_ = larger(largest_unit_, shard.layout().size());
  }
}

ShardedModel::~ShardedModel() = default;

std::vector<ParameterShard> ShardedModel::shards() const {
  std::vector<ParameterShard> shards;
  for (const ShardedUnit& unit : units_) unit.append_shards(shards);
  return shards;
}

void ShardedModel::fetch(ShardedUnit& unit) {
  if (fetches_ >= order_.size() || order_[fetches_] != &unit) {
    order_.resize(fetches_);
    order_.push_back(&unit);
  }
  ++fetches_;
  unit.fetch();
  if (fetches_ == order_.size()) return;

  ShardedUnit& next = *order_[fetches_];
  next.prefetch();
  // The work of a tiny unit, such as the final norm, is too short to hide the gather of the one after it.
  const bool tiny = next.layout().size() * 16 < largest_unit_;
  if (tiny && fetches_ + 1 < order_.size()) order_[fetches_ + 1]->prefetch();
}

void ShardedModel::begin_accumulation(int64_t step) {
  const uint64_t key = random_bits(random_bits(~options_.seed, ranks_.rank()), step);
  for (size_t i = 0; i < units_.size(); ++i) units_[i].forget_gradient(random_bits(key, i));
}

void ShardedModel::end_pass() {
  fetches_ = 0;
  // A pass that took another way than the last leaves a prefetched unit, whose weights are about to go stale.
  for (ShardedUnit& unit : units_) unit.release();
}

void ShardedModel::end_accumulation() {
  for (size_t i = 0; i < units_.size(); ++i) {
    if (!units_[i].has_gradient()) {
      // No pass used the unit, so its gradient is zero.
      hosts_[i]->open_gradients();
      hosts_[i]->close_gradients();
    }
  }
  await_reductions(0);
}

void ShardedModel::await_reductions(size_t left_under_way) {
  for (; reductions_.size() > left_under_way; reductions_.pop_front()) {
    device_.compute_stream().wait(reductions_.front().done);
  }
}

}  // namespace shale
