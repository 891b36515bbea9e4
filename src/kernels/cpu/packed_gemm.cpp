#include <array>
#include <vector>

#include <omp.h>

#include <shale/kernels/cpu/packed_gemm.h>
#include <shale/kernels/cpu/team.h>

// Goto's method: factors are copied into strips, in the order in which a tile of sums in registers will read them.
namespace shale::kernels::cpu {
namespace {

constexpr int64_t lanes = Lanes::size;
// A tile's sums take three quarters of the registers. Its rows are half of a strip of the left factor.
constexpr int tile_rows = lanes / 2;
constexpr int tile_vectors = 3;
constexpr int64_t tile_columns = tile_vectors * lanes;
// A band of the left factor and a strip of the right stay in a core's own caches, and a block in the shared one.
constexpr int64_t most_depth = 256;
constexpr int64_t band_rows = 128;
constexpr int64_t most_rows = 1024;
constexpr int64_t most_columns = 768;

using Tile = std::array<Lanes, size_t{tile_rows} * tile_vectors>;

// Some of a factor's rows or columns, as strips of `vectors` lanes for each step of the depth.
struct Strips {
  View source;
  // Whether the source's rows run along the depth.
  bool deep_rows;
  int64_t vectors;
  Lanes* packed;

  int64_t depth() const { return deep_rows ? source.columns : source.rows; }
  int64_t width() const { return deep_rows ? source.rows : source.columns; }
  // For the lanes from `first`, which are then `vectors` apart.
  Lanes* place(int64_t first) const {
    return packed + first / lanes / vectors * vectors * depth() + first / lanes % vectors;
  }
};

// These two take a vector's worth of the source's rows, and prefetch the next.
template <class T>
[[gnu::flatten]] void pack_across(Strips strips, int64_t first_step) {
  const int64_t steps = smaller(lanes, strips.depth() - first_step);
  const T* rows = reinterpret_cast<const T*>(strips.source.data) + first_step * strips.source.stride;
  int64_t vector = 0;
  Lanes* strip = strips.packed + first_step * strips.vectors;
  Team<T>().each(strips.width(), [&](auto at) {
    for (int64_t step = 0; step < steps; ++step) {
      strip[step * strips.vectors + vector] = at.load(rows + step * strips.source.stride);
      __builtin_prefetch(rows + (step + lanes) * strips.source.stride + at.first);
    }
    if (++vector == strips.vectors) vector = 0, strip += strips.vectors * strips.depth();
  });
}

template <class T>
[[gnu::flatten]] void pack_along(Strips strips, int64_t first) {
  std::array<const T*, lanes> rows;
  for (int64_t row = 0; row < lanes; ++row) {
    rows[row] = reinterpret_cast<const T*>(strips.source.data) +
                smaller(first + row, strips.width() - 1) * strips.source.stride;
  }
  Lanes* place = strips.place(first);
  Team<T>().each(strips.depth(), [&](auto at) {
    Eigen::Matrix<float, lanes, lanes> square;
#pragma GCC unroll 16
    for (int row = 0; row < lanes; ++row) {
      square.col(row) = at.load(rows[row]).array();
      __builtin_prefetch(rows[row] + at.first + lanes * strips.source.stride);
    }
    square.transposeInPlace();
#pragma GCC unroll 16
    for (int step = 0; step < at.count; ++step) place[(at.first + step) * strips.vectors] = square.col(step).array();
  });
}

template <class T>
void pack_as(const Strips& strips) {
#pragma omp for
  for (int64_t first = 0; first < strips.source.rows; first += lanes) {
    strips.deep_rows ? pack_along<T>(strips, first) : pack_across<T>(strips, first);
  }
}

void pack(const Strips& strips) {
  if (strips.source.dtype == DType::e4m3) return pack_as<Float8E4M3>(strips);
  if (strips.source.dtype == DType::e5m2) return pack_as<Float8E5M2>(strips);
  with_element_type(strips.source.dtype, [&](auto element) { pack_as<decltype(element)>(strips); });
}

template <int vectors>
[[gnu::flatten, gnu::noinline]] void multiply_tile(const float* left, const Lanes* right, int64_t depth,
                                                   const Tile* so_far, Tile& result) {
  Tile sums;
#pragma GCC unroll 24
  for (size_t i = 0; i < sums.size(); ++i) sums[i] = so_far != nullptr ? (*so_far)[i] : 0.0F;
#pragma GCC unroll 4
  for (int64_t step = 0; step < depth; ++step, left += lanes, right += tile_vectors) {
#pragma GCC unroll 8
    for (int row = 0; row < tile_rows; ++row) {
#pragma GCC unroll 3
      for (int vector = 0; vector < vectors; ++vector) {
        Lanes& sum = sums[row * tile_vectors + vector];
        sum = sum + right[vector] * left[row];
      }
    }
  }
#pragma GCC unroll 24
  for (size_t i = 0; i < sums.size(); ++i) result[i] = sums[i];
}

template <class T>
void prefetch_tile(const View& out, int64_t first_row, int64_t first_column) {
  for (int64_t row = first_row; row < smaller(first_row + tile_rows, out.rows); ++row) {
    const T* start = reinterpret_cast<const T*>(out.data) + row * out.stride + first_column;
    __builtin_prefetch(start, 1);
    __builtin_prefetch(start + tile_columns - 1, 1);
  }
}

template <class T>
[[gnu::flatten]] void store_tile(const Gemm& block, float scale, const Tile& sums, int64_t first_row,
                                 int64_t first_column) {
  const auto start = [&](const View& matrix, int64_t row) {
    return reinterpret_cast<T*>(matrix.data) + row * matrix.stride + first_column;
  };
  const int64_t rows = smaller(tile_rows, block.out.rows - first_row);
  Team<T>().each(smaller(tile_columns, block.out.columns - first_column), [&](auto at) {
    const Lanes bias = block.bias ? at.load(start(block.bias, 0)) : 0.0F;
    for (int64_t row = 0; row < rows; ++row) {
      const Lanes value = sums[row * tile_vectors + at.first / lanes] * scale + bias;
      at.store(start(block.out, first_row + row),
               block.addend ? value + at.load(start(block.addend, first_row + row)) : value);
    }
  });
}

float scale_of(const Factor& factor) {
  return factor.scale ? *reinterpret_cast<const float*>(factor.scale.data) : 1.0F;
}

// For one block. Sums rest here between stretches of the depth.
struct Room {
  std::vector<Lanes> left;
  std::vector<Lanes> right;
  std::vector<Tile> sums;
};

template <class T>
void multiply_block(const Gemm& block, Room& room) {
  constexpr std::array by_vectors{multiply_tile<1>, multiply_tile<2>, multiply_tile<3>};
  const int64_t rows = block.out.rows;
  const int64_t columns = block.out.columns;
  const float scale = scale_of(block.a) * scale_of(block.b);
  const int64_t depth_each = ceil_div(block.depth(), ceil_div(block.depth(), most_depth));
  for (int64_t done = 0; done < block.depth(); done += depth_each) {
    const int64_t depth = smaller(depth_each, block.depth() - done);
    const auto strips = [&](View all, bool deep_rows, int64_t vectors, std::vector<Lanes>& buffer) {
      return Strips{deep_rows ? all.slice_columns(done, depth) : all.slice_rows(done, depth), deep_rows, vectors,
                    buffer.data()};
    };
    const Strips left = strips(block.a.stored, !block.a.transposed, 1, room.left);
    const Strips right = strips(block.b.stored, block.b.transposed, tile_vectors, room.right);
    pack(right);
    pack(left);
    const bool last = done + depth == block.depth();
#pragma omp for collapse(2)
    for (int64_t band = 0; band < rows; band += band_rows) {
      for (int64_t column = 0; column < columns; column += tile_columns) {
        const auto multiply = by_vectors[ceil_div(smaller(tile_columns, columns - column), lanes) - 1];
        Tile* kept =
            room.sums.data() + (band * ceil_div(columns, tile_columns) + column / tile_columns * band_rows) / tile_rows;
        for (int64_t row = band; row < smaller(band + band_rows, rows); row += tile_rows, ++kept) {
          if (last) prefetch_tile<T>(block.out, row, column);
          Tile finished;
          multiply(&(*left.place(row))[row % lanes], right.place(column), depth, done > 0 ? kept : nullptr,
                   last ? finished : *kept);
          if (last) store_tile<T>(block, scale, finished, row, column);
        }
      }
    }
  }
}

Gemm block_of(Gemm gemm, int64_t row, int64_t rows, int64_t column, int64_t columns) {
  View& a = gemm.a.stored;
  View& b = gemm.b.stored;
  a = gemm.a.transposed ? a.slice_columns(row, rows) : a.slice_rows(row, rows);
  b = gemm.b.transposed ? b.slice_rows(column, columns) : b.slice_columns(column, columns);
  for (View* matrix : {&gemm.out, &gemm.addend}) {
    if (*matrix) *matrix = matrix->slice_rows(row, rows).slice_columns(column, columns);
  }
  if (gemm.bias) gemm.bias = gemm.bias.slice_columns(column, columns);
  return gemm;
}

// Cuts a size into about equal parts.
int64_t part_of(int64_t size, int64_t most, int64_t grain) {
  return round_up(ceil_div(size, ceil_div(size, most)), grain);
}

}  // namespace

void run_packed(const Gemm& gemm) {
  const View out = gemm.out;
  const int64_t rows = part_of(out.rows, most_rows, lanes);
  const int64_t columns = part_of(out.columns, most_columns, tile_columns);
  thread_local Room own;
  // The other threads work in the caller's.
  Room& room = own;
  const auto grow = [](auto& buffer, int64_t size) { buffer.resize(larger(std::ssize(buffer), size)); };
  grow(room.left, rows / lanes * most_depth);
  grow(room.right, columns / lanes * most_depth);
  grow(room.sums, round_up(rows, band_rows) / tile_rows * columns / tile_columns);
#pragma omp parallel if (gemm.flops() > 1e6 && omp_get_max_threads() > 1)
  for (int64_t column = 0; column < out.columns; column += columns) {
    for (int64_t row = 0; row < out.rows; row += rows) {
      const Gemm block =
          block_of(gemm, row, smaller(rows, out.rows - row), column, smaller(columns, out.columns - column));
      with_element_type(out.dtype, [&](auto element) { multiply_block<decltype(element)>(block, room); });
    }
  }
}

}  // namespace shale::kernels::cpu
