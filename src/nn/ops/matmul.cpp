#include <fmt/ranges.h>

#include <shale/kernels/arithmetic.h>
#include <shale/kernels/launch.h>
#include <shale/kernels/small_products.h>
#include <shale/nn/ops/arithmetic.h>
#include <shale/nn/ops/matmul.h>
#include <shale/nn/ops/shapes.h>
#include <shale/nn/ops/strided.h>

namespace shale {
namespace {

// Matrices in a shape of [count, rows, columns], or one in a shape of [rows, columns].
struct Stack {
  Variable stored;
  bool transposed;

  int64_t count() const { return stored.shape().size() == 3 ? stored.shape().front() : 1; }
  int64_t stored_rows() const { return stored.shape().rbegin()[1]; }
  int64_t rows() const { return transposed ? stored.shape().back() : stored_rows(); }
  int64_t columns() const { return transposed ? stored_rows() : stored.shape().back(); }
  kernels::Factor operator[](int64_t i) const {
    return {stored.value().slice_rows(i * stored_rows(), stored_rows()), transposed};
  }
  Stack flipped() const { return {stored, !transposed}; }
  Variable as_it_reads() const { return transposed ? transpose(stored) : stored; }
};

Variable small_products(const Stack& a, const Stack& b) {
  const Variable left = to(a.stored, DType::f32);
  const Variable right = b.as_it_reads();
  const Tensor out(right.device(), right.dtype(), {a.count(), a.rows(), b.columns()});
  const int64_t items = a.count() * ceil_div(a.rows(), kernels::SmallProducts::rows_at_once);
  kernels::launch<kernels::SmallProducts>(out.device(), out.dtype(), {items, b.columns()}, left.value().flat(),
                                          right.value(), out, a.rows(), a.columns(), b.columns(),
                                          a.transposed ? 1 : a.columns(), a.transposed ? a.rows() : 1);
  return Variable(out);
}

Variable product(const Stack& a, const Stack& b) {
  if (a.count() > 1 && a.rows() * a.columns() * b.columns() <= 1 << 16) return small_products(a, b);
  Shape shape = a.stored.shape();
  shape.rbegin()[1] = a.rows();
  shape.back() = b.columns();
  const Tensor out(a.stored.device(), a.stored.dtype(), shape);
  for (int64_t i = 0; i < a.count(); ++i)
    kernels::multiply(out.device(), {a[i], b[i], out.slice_rows(i * a.rows(), a.rows())});
  return Variable(out);
}

Variable differentiable_product(const Variable& a, const Variable& b, bool transposed) {
  const Stack left{a.untaped(), false};
  const Stack right{b.untaped(), transposed};
  const auto of_left = [right](const Variable& dy) { return product({dy, false}, right.flipped()); };
  const auto of_right = [left, transposed](const Variable& dy) {
    return transposed ? product({dy, true}, left) : product(left.flipped(), {dy, false});
  };
  return differentiable(product(left, right), {{a, of_left}, {b, of_right}});
}

Shape joined(Shape front, const Shape& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

Variable multiply(const Variable& a, const Variable& b, bool transposed) {
  if (a.dtype() != b.dtype()) return multiply(to(a, DType::f32), to(b, DType::f32), transposed);
  if (a.shape().size() < 2 || b.shape().size() < 2 || a.shape().back() != Stack{b, transposed}.rows()) {
    throw Error(
        "matmul: the shapes {} and {} do not fit. Both need two dimensions or more, and the first one's last "
        "must be the other's {}",
        a.shape(), b.shape(), transposed ? "last" : "last but one");
  }
  const int64_t columns = Stack{b, transposed}.columns();
  if (b.shape().size() == 2) {
    const Variable rows = reshape(a, {a.value().rows(), a.value().columns()});
    return reshape(differentiable_product(rows, b, transposed),
                   joined({a.shape().begin(), a.shape().end() - 1}, {columns}));
  }
  const auto leading = [](const Variable& x) { return Shape(x.shape().begin(), x.shape().end() - 2); };
  const Shape batch = broadcast_shape("matmul", leading(a), leading(b));
  const auto stacked = [&](const Variable& x) {
    const Shape matrix(x.shape().end() - 2, x.shape().end());
    return reshape(expand(x, joined(batch, matrix)), joined({element_count(batch)}, matrix));
  };
  const Variable left = stacked(a);
  return reshape(differentiable_product(left, stacked(b), transposed), joined(batch, {a.shape().rbegin()[1], columns}));
}

}  // namespace

Variable matmul(const Variable& a, const Variable& b) { return multiply(a, b, false); }
Variable matmul_transposed(const Variable& a, const Variable& b) { return multiply(a, b, true); }

}  // namespace shale
