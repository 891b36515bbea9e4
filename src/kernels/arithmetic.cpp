#include <shale/kernels/arithmetic.h>
#include <shale/kernels/copy.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/sums.h>

namespace shale::kernels {
namespace {

// Contiguous operands are cut into even chunks, whatever their shape.
template <class Kernel, class... Views>
void elementwise(Device& device, Stream& stream, DType dtype, View first, Views... others) {
  if (((others.size() != first.size()) || ...)) throw Error("{}: the operands differ in size", Kernel::name);
  if (first.size() == 0) return;
  const bool flat = (first.contiguous() && ... && others.contiguous());
  if (!flat && ((others.columns != first.columns) || ...))
    throw Error("{}: the operands differ in shape", Kernel::name);
  const Chunks rows = flat ? Chunks{first.size()} : Chunks{first.size(), first.columns};
  const auto in_rows = [&](View view) { return flat ? View::dense(view.data, view.dtype, 1, rows.width) : view; };
  device.run(make_launch<Kernel>(dtype, rows.grid(), in_rows(first), in_rows(others)..., rows), stream);
}

}  // namespace

void clear(Device& device, View out) { elementwise<Clear>(device, device.compute_stream(), out.dtype, out); }

void copy(Device& device, View in, View out) { copy(device, in, out, device.compute_stream()); }

void copy(Device& device, View in, View out, Stream& stream) {
  if (in.dtype == out.dtype) return elementwise<Copy>(device, stream, in.dtype, in, out);
  if (in.dtype == DType::f32) return elementwise<Narrow>(device, stream, out.dtype, in, out);
  elementwise<Widen>(device, stream, in.dtype, in, out);
}

void add(Device& device, View a, View b, View out) {
  elementwise<Add>(device, device.compute_stream(), out.dtype, a, b, out);
}

void multiply(Device& device, const Gemm& gemm) {
  gemm.check();
  if (gemm.out.size() == 0) return;
  if (gemm.depth() > 0) return device.run(gemm);

  if (gemm.bias) throw Error("gemm: a product over no columns cannot have a bias");
  if (!gemm.addend) return clear(device, gemm.out);
  if (gemm.addend.data != gemm.out.data) copy(device, gemm.addend, gemm.out);
}

void add_to_total(Device& device, View values, float scale, View total) {
  launch<AddToTotal>(device, DType::f32, {1, round_up(values.size(), 8)}, values, total, values.size(), scale);
}

}  // namespace shale::kernels
