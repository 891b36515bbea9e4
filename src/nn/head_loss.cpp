#include <shale/kernels/arithmetic.h>
#include <shale/kernels/cross_entropy.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/rows.h>
#include <shale/nn/head_loss.h>

namespace shale {
namespace {

using kernels::as_is;
using kernels::transpose;

// The head's slices are fetched as the first chunk of rows reaches them and released as the last leaves them, so the
// collectives are the same for any number of chunks, and a single chunk holds only one slice's gradient at a time.
struct Chunk {
  Tensor hidden;
  Tensor logits;
  bool first;
  bool last;
};

void find_logits(const TokenTable& head, const Chunk& chunk) {
  for (const auto& [unit, weight, first, rows] : head.slices()) {
    if (chunk.first) unit->residence().fetch();
    kernels::multiply(chunk.hidden.device(),
                      {as_is(chunk.hidden), transpose(weight->value()), chunk.logits.slice_columns(first, rows)});
  }
}

// The logits have been replaced by their gradient. Returns the gradient of the chunk's rows, in fp32.
Tensor find_gradients(const TokenTable& head, const Chunk& chunk) {
  Device& device = chunk.hidden.device();
  Tensor dhidden(device, DType::f32, chunk.hidden.shape());
  for (const auto& [unit, weight, first, rows] : head.slices()) {
    const Tensor dlogits = chunk.logits.slice_columns(first, rows);
    kernels::multiply(device, {as_is(dlogits), as_is(weight->value()), dhidden, first > 0 ? View(dhidden) : View{}});
    if (chunk.first) unit->residence().open_gradients();
    const GradientSlot slot = weight->gradient();
    kernels::multiply(device, {transpose(dlogits), as_is(chunk.hidden), slot.values, slot.addend()});
    if (chunk.last) {
      unit->residence().close_gradients();
      unit->residence().release();
    }
  }
  return dhidden;
}

// Even chunks, in whole GEMM tiles.
int64_t rows_per_chunk(int64_t rows, int64_t row_bytes, int64_t budget) {
  constexpr int64_t tile = 128;
  const int64_t most = larger(tile, budget / row_bytes / tile * tile);
  return rows <= most ? rows : round_up(ceil_div(rows, ceil_div(rows, most)), tile);
}

}  // namespace

void add_head_loss(const Variable& hidden, const TokenTable& head, std::span<const int32_t> targets,
                   const Objective& objective, int64_t logit_bytes) {
  const Tensor& all_rows = hidden.value();
  Device& device = all_rows.device();
  const DType dtype = all_rows.dtype();
  const int64_t width = all_rows.columns();
  if (std::ssize(targets) != all_rows.rows()) throw Error("{} targets for {} rows", targets.size(), all_rows.rows());

  std::vector<int32_t> host_rows;
  std::vector<int32_t> host_classes;
  for (int32_t row = 0; row < std::ssize(targets); ++row) {
    if (targets[row] < 0) continue;
    head.check_id(targets[row]);
    host_rows.push_back(row);
    host_classes.push_back(targets[row]);
  }
  const int64_t count = std::ssize(host_rows);
  const Tensor rows = Tensor::upload(device, host_rows);
  const Tensor classes = Tensor::upload(device, host_classes);
  const Tensor losses(device, DType::f32, {count});

  const bool training = hidden.tape() != nullptr;
  const Tensor dhidden = training ? tensor_like(all_rows) : Tensor();
  if (training) kernels::clear(device, dhidden);

  // A GPU needs thousands of rows in a GEMM to hide the traffic of the head's gradient; a CPU needs hundreds.
  if (logit_bytes == 0) logit_bytes = device.kind() == DeviceKind::cuda ? 1280 * mib : 160 * mib;
  const int64_t padded_tokens = round_up(head.tokens(), 64);
  const int64_t chunk_rows = rows_per_chunk(count, padded_tokens * size_of(dtype), logit_bytes);
  int64_t done = 0;
  do {
    const int64_t size = smaller(chunk_rows, count - done);
    const Chunk chunk{Tensor(device, dtype, {size, width}), Tensor(device, dtype, {size, padded_tokens}), done == 0,
                      done + size == count};
    const Tensor chunk_indices = rows.slice_columns(done, size);
    kernels::launch<kernels::TakeRows>(device, dtype, {size, width}, all_rows, chunk_indices, chunk.hidden, int64_t{0},
                                       all_rows.rows(), width);
    find_logits(head, chunk);
    kernels::launch<kernels::CrossEntropy>(device, dtype, {size, padded_tokens}, chunk.logits,
                                           classes.slice_columns(done, size), losses.slice_columns(done, size),
                                           head.tokens(), objective.weight * objective.gradient_scale);
    if (training) {
      kernels::launch<kernels::PutRows>(device, dtype, {size, width}, find_gradients(head, chunk), chunk_indices,
                                        dhidden, width);
    }
    done += size;
  } while (done < count);

  kernels::add_to_total(device, losses, objective.weight, objective.total);
  if (training) return hidden.gradient()->add(dhidden);
  for (const TokenTable::Slice& slice : head.slices()) slice.unit->residence().release();
}

}  // namespace shale
