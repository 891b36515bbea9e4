#include <algorithm>

#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/rows.h>
#include <shale/nn/sum_across.h>
#include <shale/nn/token_table.h>

namespace shale {
namespace {

// Where each distinct id occurs, in the order of the ids.
struct Occurrences {
  std::vector<int32_t> ids;
  std::vector<int32_t> starts;
  std::vector<int32_t> positions;

  Occurrences(std::span<const int32_t> all, std::optional<int64_t> left_out) {
    for (int32_t position = 0; position < std::ssize(all); ++position) {
      if (all[position] != left_out) positions.push_back(position);
    }
    std::ranges::sort(positions, {}, [&](int32_t position) { return std::pair(all[position], position); });
    for (int32_t i = 0; i < std::ssize(positions); ++i) {
      if (!ids.empty() && ids.back() == all[positions[i]]) continue;
      ids.push_back(all[positions[i]]);
      starts.push_back(i);
    }
    starts.push_back(static_cast<int32_t>(positions.size()));
  }

  int64_t ids_below(int64_t id) const { return std::ranges::lower_bound(ids, id) - ids.begin(); }
};

void add_to_rows(const TokenTable::Slice& slice, const Occurrences& occurrences, const Tensor& dy) {
  Device& device = dy.device();
  const int64_t first_group = occurrences.ids_below(slice.first);
  const int64_t groups = occurrences.ids_below(slice.first + slice.rows) - first_group;
  if (groups == 0) return;
  const GradientSlot slot = slice.weight->gradient();
  if (!slot.accumulate) kernels::clear(device, slot.values);
  const Tensor positions = Tensor::upload(device, occurrences.positions);
  const Tensor starts = Tensor::upload(device, std::span(occurrences.starts).subspan(first_group, groups + 1));
  const Tensor ids = Tensor::upload(device, std::span(occurrences.ids).subspan(first_group, groups));
  kernels::launch<kernels::AddRows>(device, dy.dtype(), {groups, dy.columns()}, dy, positions, starts, ids, slot.values,
                                    slice.first, dy.columns());
}

}  // namespace

TokenTable::TokenTable(const Scope& scope, int64_t tokens, int64_t width, float init_std, int64_t slice_size)
    : tokens_(tokens), share_(scope.partition().tensor) {
  constexpr int64_t most_slices = 16;
  // GEMMs work in tiles of this many rows.
  constexpr int64_t row_grain = 128;
  const Cut own = cut();
  const int64_t count = std::clamp<int64_t>(ceil_div(own.count * width, slice_size), 1, most_slices);
  const int64_t slice_rows = round_up(ceil_div(own.count, count), row_grain);
  const Source whole = Source::whole(scope.name_of("weight"), {tokens, width}, {.std = init_std});
  for (int64_t first = own.first; first < own.first + own.count; first += slice_rows) {
    const int64_t rows = smaller(slice_rows, own.first + own.count - first);
    const Scope slice = scope.new_unit();
    slices_.push_back(
        {&slice.unit(), &slice.parameter({rows, width}, {whole.rows(first, rows)}, own.parts), first, rows});
  }
}

Cut TokenTable::cut_of(int rank) const {
  // Whole multiples of 8 keep the logits aligned.
  return Cut::of(tokens_, tokens_ / share_.count() >= 64 ? 8 : 1, rank, share_.count());
}

TokenTable TokenTable::as_head(const Scope& scope, const std::vector<std::string>& bias_names) const {
  TokenTable head = *this;
  for (Slice& slice : head.slices_) {
    if (slice.weight->name() != scope.name_of("weight")) slice.weight->add_name(scope.name_of("weight"));
    const int64_t width = slice.weight->shape().back();
    slice.projection = &scope.in(*slice.unit)
                            .projection(*slice.weight, {tokens_, width}, {slice.first, slice.rows, cut().parts},
                                        {0, width, 1}, Projection::head);
    if (bias_names.empty()) continue;
    const Source bias{bias_names, {tokens_}, {slice.first, slice.rows}};
    slice.bias = &scope.in(*slice.unit).parameter({slice.rows}, {bias}, cut().parts);
  }
  return head;
}

void TokenTable::check_id(int32_t id) const {
  if (id < 0 || id >= tokens()) throw Error("{} has {} rows, and so no id {}", slices_[0].weight->name(), tokens(), id);
}

Variable TokenTable::look_up(std::span<const int32_t> ids, Tape* tape, std::optional<int64_t> pad_id) const {
  for (const int32_t id : ids) check_id(id);
  Tensor indices;
  Tensor rows;
  for (const Slice& slice : slices_) {
    slice.unit->residence().fetch();
    const Tensor& weight = slice.weight->value();
    if (!rows) {
      indices = Tensor::upload(weight.device(), ids);
      rows = Tensor(weight.device(), weight.dtype(), {std::ssize(ids), weight.columns()});
      if (share_.count() > 1) kernels::clear(rows.device(), rows);
    }
    kernels::launch<kernels::TakeRows>(rows.device(), rows.dtype(), {rows.rows(), rows.columns()}, weight, indices,
                                       rows, slice.first, slice.rows, rows.columns());
    slice.unit->residence().release();
  }

  slices_.front().weight->check_tape(tape);
  if (tape == nullptr || !slices_.front().weight->trained()) return sum_across(share_, Variable::constant(rows, tape));
  const Variable result(rows, tape);
  for (const Slice& slice : slices_) slice.unit->residence().expect_gradients();
  // Recorded directly, because the slices' gradients are reduced even if none comes here.
  tape->record([slices = slices_, occurrences = Occurrences(ids, pad_id), gradient = result.gradient()] {
    for (const Slice& slice : slices) {
      slice.unit->residence().open_gradients();
      if (gradient->so_far()) add_to_rows(slice, occurrences, gradient->so_far());
      slice.unit->residence().close_gradients();
    }
    gradient->replace({});
  });
  return sum_across(share_, result);
}

}  // namespace shale
