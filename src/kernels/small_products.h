#pragma once

#include <shale/kernels/kernel.h>

namespace shale::kernels {

// Many products of matrices that are too small to be worth a GEMM each. An item is a row of a result.
struct SmallProducts {
  static constexpr auto name = "small products";
  In a;
  In b;
  Out out;
  // Of one product.
  int64_t rows;
  int64_t depth;
  int64_t columns;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t item) const {
    const int64_t first = item / rows * depth;
    team.each(columns, [&](auto at) {
      typename Team::Lanes sum = 0.0F;
      for (int64_t k = 0; k < depth; ++k) sum = sum + at.load(b[first + k]) * element_at<Team>(a[item] + k);
      at.store(out[item], sum);
    });
  }
};

}  // namespace shale::kernels
