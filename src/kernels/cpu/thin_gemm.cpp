#include <algorithm>
#include <array>
#include <vector>

#include <omp.h>

#include <shale/kernels/cpu/team.h>
#include <shale/kernels/cpu/thin_gemm.h>

namespace shale::kernels::cpu {
namespace {

constexpr int64_t most_rows = 8;
// A tile's sums, its weights and one input fill AVX2's 16 registers.
constexpr int tile_outputs = 3;
constexpr int tile_rows = 4;
constexpr int64_t prefetch_distance = 1024;

template <class T>
using WeightRows = std::array<const T*, tile_outputs>;

// `inputs` are padded with zeros to whole lanes. The sums go to `results`, which is [rows, outputs].
template <class T, int rows>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const WeightRows<T>& weights, int64_t depth, const float* inputs,
                                                   int64_t padded_depth, float* results) {
  std::array<Lanes, size_t{rows} * tile_outputs> sums;
  sums.fill(0.0F);
  Team<T>().each(depth, [&](auto at) {
    std::array<Lanes, tile_outputs> loaded;
#pragma GCC unroll 4
    for (int output = 0; output < tile_outputs; ++output) {
      loaded[output] = at.load(weights[output]);
      if constexpr (rows < tile_rows) __builtin_prefetch(weights[output] + at.first + prefetch_distance);
    }
#pragma GCC unroll 4
    for (int row = 0; row < rows; ++row) {
      const Lanes input = Memory::load(inputs + row * padded_depth + at.first);
#pragma GCC unroll 4
      for (int output = 0; output < tile_outputs; ++output) {
        sums[row * tile_outputs + output] = sums[row * tile_outputs + output] + input * loaded[output];
      }
    }
  });
#pragma GCC unroll 12
  for (size_t i = 0; i < sums.size(); ++i) results[i] = sums[i].array().sum();
}

template <class T>
void multiply_outputs(const Gemm& gemm, const float* inputs, int64_t padded_depth, float* sums) {
  constexpr std::array tiles{multiply_tile<T, 1>, multiply_tile<T, 2>, multiply_tile<T, 3>, multiply_tile<T, 4>};
  const View weight = gemm.b.stored;
  const int64_t rows = gemm.out.rows;
  // A tile's outputs lie far apart, so that memory is read in long streams. Neighbours would halve the speed.
  const int64_t apart = ceil_div(weight.rows, tile_outputs);
#pragma omp parallel for if (weight.size() > 16384 && omp_get_max_threads() > 1)
  for (int64_t first = 0; first < apart; ++first) {
    WeightRows<T> weights;
    for (int output = 0; output < tile_outputs; ++output) {
      weights[output] =
          reinterpret_cast<const T*>(weight.data) + smaller(first + output * apart, weight.rows - 1) * weight.stride;
    }
    std::array<float, most_rows * tile_outputs> results;
    for (int64_t row = 0; row < rows; row += tile_rows) {
      tiles[smaller(tile_rows, rows - row) - 1](weights, weight.columns, inputs + row * padded_depth, padded_depth,
                                                &results[row * tile_outputs]);
    }
    for (int64_t output = 0; output < tile_outputs && first + output * apart < weight.rows; ++output) {
      for (int64_t row = 0; row < rows; ++row)
        sums[row * weight.rows + first + output * apart] = results[row * tile_outputs + output];
    }
  }
}

}  // namespace

bool is_thin(const Gemm& gemm) {
  return gemm.out.rows <= most_rows && !gemm.a.transposed && gemm.b.transposed && size_of(gemm.a.stored.dtype) > 1;
}

void run_thin(const Gemm& gemm) {
  thread_local std::vector<float> inputs;
  thread_local std::vector<float> sums;
  thread_local std::vector<float> term;
  const View out = gemm.out;
  const int64_t padded_depth = round_up(gemm.depth(), Lanes::size);
  inputs.assign(out.rows * padded_depth, 0);
  sums.resize(larger(std::ssize(sums), out.size()));
  for (int64_t row = 0; row < out.rows; ++row) {
    widen(gemm.a.stored.dtype, gemm.a.stored.slice_rows(row, 1).data,
          std::span(inputs).subspan(row * padded_depth, gemm.depth()));
  }
  with_element_type(gemm.b.stored.dtype, [&](auto element) {
    multiply_outputs<decltype(element)>(gemm, inputs.data(), padded_depth, sums.data());
  });

  for (int64_t row = 0; row < out.rows; ++row) {
    const std::span<float> values = std::span(sums).subspan(row * out.columns, out.columns);
    for (const View added : {gemm.bias, gemm.addend ? gemm.addend.slice_rows(row, 1) : View{}}) {
      if (!added) continue;
      term.resize(values.size());
      widen(added.dtype, added.data, term);
      std::ranges::transform(values, term, values.begin(), std::plus());
    }
    narrow(values, out.dtype, out.slice_rows(row, 1).data);
  }
}

}  // namespace shale::kernels::cpu
