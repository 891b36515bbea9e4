#pragma once

#include <shale/kernels/kernel.h>

namespace shale::kernels {

constexpr int most_dimensions = 8;

// Where the elements of a result lie in an operand, whose dimensions may be repeated or in another order.
struct Strided {
  // Of the dimensions that make up the result's rows, innermost first.
  int leading;
  int64_t sizes[most_dimensions];
  int64_t strides[most_dimensions];
  int64_t column_stride;

  SHALE_KERNEL int64_t start(int64_t row, int64_t column) const {
    int64_t offset = column * column_stride;
    for (int i = 0; i + 1 < leading; row /= sizes[i++]) offset += row % sizes[i] * strides[i];
    return leading > 0 ? offset + row * strides[leading - 1] : offset;
  }

  template <class Team, class At>
  SHALE_KERNEL typename Team::Lanes load(const At& at, ElementPointer<const void> start) const {
    if (column_stride == 1) return at.load(start);
    if (column_stride == 0) return element_at<Team>(start);
    return Team::Lanes::from(
        [&](int lane) { return element_at<Team>(start + (at.first + smaller(lane, at.count - 1)) * column_stride); });
  }
};

enum class Pairing : uint8_t { first, add, subtract, multiply, divide, equal };

// Pairs the elements of two operands. One that is null stands for `constant`. An item is a stretch of a row.
struct Broadcast {
  static constexpr auto name = "broadcast";
  In a;
  In b;
  Out out;
  Strided in_a;
  Strided in_b;
  Chunks columns;
  float constant;
  Pairing pairing;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t item) const {
    using Lanes = typename Team::Lanes;
    const int64_t stretches = ceil_div(columns.size, columns.width);
    const int64_t row = item / stretches;
    const int64_t first = columns.first(item - row * stretches);
    const auto from_a = a[0] + in_a.start(row, first);
    const auto from_b = b[0] + in_b.start(row, first);
    team.each(columns.count(item - row * stretches), [&](auto at) {
      const Lanes x = a ? in_a.load<Team>(at, from_a) : Lanes(constant);
      const Lanes y = b ? in_b.load<Team>(at, from_b) : Lanes(constant);
      at.store(out[row] + first, paired(x, y));
    });
  }

  template <class Lanes>
  SHALE_KERNEL Lanes paired(Lanes x, const Lanes& y) const {
    if (pairing == Pairing::first) return x;
    if (pairing == Pairing::add) return x + y;
    if (pairing == Pairing::subtract) return x - y;
    if (pairing == Pairing::multiply) return x * y;
    if (pairing == Pairing::divide) return x / y;
    for (int lane = 0; lane < Lanes::size; ++lane) x[lane] = x[lane] == y[lane] ? 1.0F : 0.0F;
    return x;
  }
};

}  // namespace shale::kernels
