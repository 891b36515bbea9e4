// Two passes, each rounded to bytes. Both mix whole lines, which vectorizes: the horizontal one works on transposed
// strips.
#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>

#include <shale/data/pictures/bitmap.h>

namespace shale {
namespace {

// Of the weights: with a byte, and room for overshoot, a sum fits in 32 bits.
constexpr int fraction_bits = 22;
constexpr int64_t strip_lines = 32;
// The bytes of a line that are summed at once.
constexpr int64_t block = strip_lines * rgb;

double cubic(double x) {
  constexpr double a = -0.5;
  x = std::abs(x);
  if (x < 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * a : 0;
}

// The source lines that one line of the result is mixed from.
struct Filter {
  int64_t first;
  std::vector<int32_t> weights;
};

// For lines `first` onward of a picture scaled from `source` lines to `scaled`.
struct Filters {
  Filters(int64_t source, int64_t scaled, int64_t first, int64_t count) {
    const double scale = static_cast<double>(source) / static_cast<double>(scaled);
    const double spread = std::max(scale, 1.0);
    for (int64_t line = first; line < first + count; ++line) {
      const double center = (static_cast<double>(line) + 0.5) * scale;
      const int64_t from = larger(0, std::llround(center - 2 * spread));
      end = smaller(source, std::llround(center + 2 * spread));
      const auto weight = [&](int64_t at) { return cubic((static_cast<double>(at) - center + 0.5) * (1 / spread)); };
      double total = 0;
      for (int64_t at = from; at < end; ++at) total += weight(at);
      if (line == first) begin = from;
      Filter& filter = each.emplace_back(Filter{from - begin});
      for (int64_t at = from; at < end; ++at) {
        filter.weights.push_back(static_cast<int32_t>(std::lround(weight(at) / total * (1 << fraction_bits))));
      }
    }
  }

  // The source lines that are used. Each filter counts from `begin`.
  int64_t begin = 0;
  int64_t end = 0;
  std::vector<Filter> each;
};

// Reads whole blocks, so `lines` must have one to spare at its end.
void mix_lines(const uint8_t* lines, int64_t line_bytes, const Filters& filters, uint8_t* result) {
  for (const Filter& filter : filters.each) {
    for (int64_t start = 0; start < line_bytes; start += block) {
      std::array<int32_t, block> sums;
      sums.fill(1 << (fraction_bits - 1));
      const uint8_t* line = lines + filter.first * line_bytes + start;
      for (const int32_t weight : filter.weights) {
        for (int64_t at = 0; at < block; ++at) sums[at] += weight * line[at];
        line += line_bytes;
      }
      const int64_t count = smaller(block, line_bytes - start);
      for (int64_t at = 0; at < count; ++at) result[at] = std::clamp(sums[at] >> fraction_bits, 0, 255);
      result += count;
    }
  }
}

void copy_pixels(PixelView view, uint8_t* lines) {
  for (int64_t y = 0; y < view.size.height; ++y) {
    for (int64_t x = 0; x < view.size.width; ++x, lines += rgb) std::memcpy(lines, view.at(x, y), rgb);
  }
}

std::vector<uint8_t> resize_across_then_down(PixelView source, const Crop& crop) {
  const Filters across(source.size.width, crop.scaled.width, crop.left, crop.size.width);
  const Filters down(source.size.height, crop.scaled.height, crop.top, crop.size.height);
  const Extent used{across.end - across.begin, down.end - down.begin};
  const int64_t line_bytes = crop.size.width * rgb;

  std::vector<uint8_t> narrowed(used.height * line_bytes + block);
  std::vector<uint8_t> strip(used.width * smaller(strip_lines, used.height) * rgb + block);
  std::vector<uint8_t> mixed(crop.size.width * block);
  for (int64_t y = 0; y < used.height; y += strip_lines) {
    const int64_t lines = smaller(strip_lines, used.height - y);
    copy_pixels(source.part(across.begin, down.begin + y, {used.width, lines}).transposed(), strip.data());
    mix_lines(strip.data(), lines * rgb, across, mixed.data());
    copy_pixels(PixelView::of(mixed.data(), {lines, crop.size.width}).transposed(), &narrowed[y * line_bytes]);
  }
  std::vector<uint8_t> result(crop.size.height * line_bytes);
  mix_lines(narrowed.data(), line_bytes, down, result.data());
  return result;
}

}  // namespace

std::vector<uint8_t> resize(PixelView source, const Crop& crop) {
  // Pillow shortens a very tall picture first, and the order of the passes shows in the rounding.
  const bool down_first = source.size.height > 100 * source.size.width && crop.scaled.height < source.size.height;
  if (!down_first) return resize_across_then_down(source, crop);
  const std::vector<uint8_t> on_its_side = resize_across_then_down(source.transposed(), crop.transposed());
  std::vector<uint8_t> result(on_its_side.size());
  copy_pixels(PixelView::of(on_its_side.data(), crop.size.transposed()).transposed(), result.data());
  return result;
}

}  // namespace shale
