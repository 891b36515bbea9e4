#pragma once

#include <shale/kernels/kernel.h>

namespace shale::kernels {

// In these, `size` counts the elements of all rows, so that a flat array can be cut into rows with a short last one.

struct Clear {
  static constexpr auto name = "clear";
  Out out;
  Chunks rows;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    team.each(rows.count(row), [&](auto at) { at.store(out[row], 0.0F); });
  }
};

template <class From, class To>
struct Convert {
  static constexpr auto name = "copy";
  From in;
  To out;
  Chunks rows;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    // A processor does not foresee short rows that lie far apart, such as an attention head's.
    team.each(rows.count(row), [&](auto at) {
      if (rows.width < 1024) at.prefetch(in[row + 6]);
      at.store(out[row], at.load(in[row]));
    });
  }
};

using Copy = Convert<In, Out>;
using Narrow = Convert<FloatsIn, Out>;
using Widen = Convert<In, Floats>;

struct Add {
  static constexpr auto name = "add";
  In a;
  In b;
  Out out;
  Chunks rows;

  template <class Team>
  SHALE_KERNEL void operator()(const Team& team, int64_t row) const {
    team.each(rows.count(row), [&](auto at) { at.store(out[row], at.load(a[row]) + at.load(b[row])); });
  }
};

}  // namespace shale::kernels
