#pragma once

#include <cmath>
#include <cstring>

#include <shale/runtime/integers.h>

// The narrow floating-point formats, one value at a time. Kernels convert whole vectors with the processor's own
// instructions where it has them, and are tested against these.
namespace shale {

template <class To, class From>
SHALE_SHARED To same_bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(static_cast<void*>(&to), &from, sizeof(To));
  return to;
}

struct BFloat16 {
  uint16_t bits;

  SHALE_SHARED static BFloat16 from(float value) {
    const auto wide = same_bits<uint32_t>(value);
    const uint32_t rounded = wide + 0x7fffU + ((wide >> 16U) & 1U);
    return {static_cast<uint16_t>(std::isnan(value) ? 0x7fc0U : rounded >> 16U)};
  }
  SHALE_SHARED float to_float() const { return same_bits<float>(uint32_t{bits} << 16U); }
};

// A format with fewer exponent bits than fp32. Codes above `largest` stand for infinity, where the format has one, and
// NaN; finite values too large for the format become `overflow`.
template <class Bits, unsigned exponent_bits, uint32_t largest, uint32_t overflow>
struct SmallFloat {
  static constexpr unsigned sign_bit = 8 * sizeof(Bits) - 1;
  static constexpr unsigned dropped_bits = 23 - (sign_bit - exponent_bits);
  static constexpr uint32_t rebias = (128U - (1U << (exponent_bits - 1))) << 23U;
  static constexpr uint32_t nan = (1U << sign_bit) - 1;
  static constexpr uint32_t smallest_normal = rebias + (1U << 23U);
  // e4m3 has none, and gives that code to NaN.
  static constexpr uint32_t infinity = largest + 1 < nan ? largest + 1 : 0;
  // The fp32 number whose last place is the format's smallest subnormal, so that adding it does the rounding.
  static constexpr uint32_t subnormal_anchor = smallest_normal + (dropped_bits << 23U);

  Bits bits;

  SHALE_SHARED static SmallFloat from(float value) {
    const auto wide = same_bits<uint32_t>(fabsf(value));
    const uint32_t half_even = (1U << (dropped_bits - 1)) - 1 + ((wide >> dropped_bits) & 1U);
    uint32_t code = (wide - rebias + half_even) >> dropped_bits;
    if (wide < smallest_normal) code = same_bits<uint32_t>(fabsf(value) + anchor()) - subnormal_anchor;
    if (code > largest) code = std::isnan(value) ? nan : overflow;
    return {static_cast<Bits>(code | (same_bits<uint32_t>(value) >> 31U << sign_bit))};
  }

  SHALE_SHARED float to_float() const {
    const uint32_t code = bits & nan;
    const uint32_t wide = (code << dropped_bits) + rebias;
    auto value = same_bits<float>(wide);
    if (wide < smallest_normal) value = same_bits<float>(subnormal_anchor + code) - anchor();
    if (code > largest) value = code == infinity ? INFINITY : NAN;
    return bits >> sign_bit ? -value : value;
  }

 private:
  SHALE_SHARED static float anchor() { return same_bits<float>(uint32_t{subnormal_anchor}); }
};

using Float16 = SmallFloat<uint16_t, 5, 0x7bff, 0x7c00>;
// The fp8 formats saturate, as the GPU's conversions do.
using Float8E4M3 = SmallFloat<uint8_t, 4, 0x7e, 0x7e>;
using Float8E5M2 = SmallFloat<uint8_t, 5, 0x7b, 0x7b>;

}  // namespace shale
