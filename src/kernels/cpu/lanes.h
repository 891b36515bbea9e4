#pragma once

#include <algorithm>
#include <array>
#include <numbers>
#include <utility>

// GCC 12 mistakes the AVX-512 intrinsics' placeholder arguments for uninitialised variables.
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wuninitialized"
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#include <Eigen/Core>
#pragma GCC diagnostic pop

#include <shale/runtime/floats.h>

namespace shale::kernels::cpu {

// One vector register of fp32 values. The arithmetic is the compiler's, since GCC fills an Eigen array with a constant
// one element at a time, and then stalls on reading it whole.
struct Lanes {
#ifdef __AVX512F__
  static constexpr int size = 16;
#else
  static constexpr int size = 8;
#endif
  using Vector [[gnu::vector_size(size * sizeof(float))]] = float;
  using Words [[gnu::vector_size(size * sizeof(uint32_t))]] = uint32_t;
  using Array = Eigen::Array<float, size, 1>;

  Vector values;

  Lanes() = default;
  // Subtracting zero, unlike adding it, keeps the sign of a zero.
  Lanes(float value) : values(value - Vector{}) {}
  Lanes(Vector vector) : values(vector) {}
  template <class Expression>
  Lanes(const Eigen::ArrayBase<Expression>& expression) {
    Array::Map(&(*this)[0]) = expression;
  }

  // Built in registers: lanes that are stored one at a time are slow to read as a whole.
  template <class Value>
  static Lanes from(Value value) {
    return [&]<int... lanes>(std::integer_sequence<int, lanes...>) {
      return Vector{value(lanes)...};
    }(std::make_integer_sequence<int, size>());
  }

  float& operator[](int lane) { return reinterpret_cast<float*>(&values)[lane]; }
  float operator[](int lane) const { return values[lane]; }
  auto array() const { return Array::Map(reinterpret_cast<const float*>(&values)); }

  template <class Change>
  Lanes changed(Change change) const {
    Words lanes;
    for (int lane = 0; lane < size; ++lane) lanes[lane] = lane;
    return change(values, lanes);
  }

  friend Lanes operator+(Lanes a, Lanes b) { return a.values + b.values; }
  friend Lanes operator-(Lanes a, Lanes b) { return a.values - b.values; }
  friend Lanes operator*(Lanes a, Lanes b) { return a.values * b.values; }
  friend Lanes operator/(Lanes a, Lanes b) { return a.values / b.values; }
  friend Lanes max(Lanes a, Lanes b) { return a.values < b.values ? b.values : a.values; }
  friend Lanes if_positive(Lanes test, Lanes yes, Lanes no) { return test.values > 0 ? yes.values : no.values; }
  friend Lanes min(Lanes a, Lanes b) { return a.values > b.values ? b.values : a.values; }
  // In half the instructions of Eigen's, since results below 2e-38 may be zero. It is 2^n exp(r), for a small r.
  friend Lanes exp(Lanes x) {
    // Adding this rounds to an integer, and leaves the exponent of 2^(n - 1) in the lowest bits.
    constexpr float rounder = 0x1.8p23F + 126;
    x = min(max(x, -87.3F), 89.0F);
    const Lanes rounded = x * std::numbers::log2e_v<float> + rounder;
    const Lanes n = rounded - rounder;
    // The first part of ln 2 is short, so that its product is exact.
    const Lanes r = x - n * 0x1.62e4p-1F - n * 0x1.7f7d1cp-20F;
    // Fitted to 2 exp(r), within 1e-7 of it.
    Lanes twice = 0.016580459F;
    for (const float coefficient : {0.083796784F, 0.3333528F, 0.9999829F, 1.9999994F, 2.0F})
      twice = twice * r + coefficient;
    return twice * Vector(Words(rounded.values) << 23U);
  }
  friend Lanes log(Lanes x) { return x.array().log(); }
#ifdef __AVX512F__
  // Eigen would take exact roots one at a time.
  friend Lanes sqrt(Lanes x) { return Vector(_mm512_maskz_sqrt_ps(0xffff, x.values)); }
#else
  friend Lanes sqrt(Lanes x) { return x.array().sqrt(); }
#endif
  friend Lanes sine(Lanes x) { return x.array().sin(); }
  friend Lanes cosine(Lanes x) { return x.array().cos(); }
};

template <class T>
using Packet = std::array<T, Lanes::size>;

template <class T>
Lanes unpack(const Packet<T>& packet) {
  Lanes lanes;
  for (int lane = 0; lane < Lanes::size; ++lane) lanes[lane] = packet[lane].to_float();
  return lanes;
}

template <class T>
Packet<T> pack(const Lanes& lanes) {
  Packet<T> packet;
  for (int lane = 0; lane < Lanes::size; ++lane) packet[lane] = T::from(lanes[lane]);
  return packet;
}

template <>
inline Lanes unpack(const Packet<float>& packet) {
  return Lanes::Array::Map(packet.data());
}

template <>
inline Packet<float> pack(const Lanes& lanes) {
  Packet<float> packet;
  Lanes::Array::Map(packet.data()) = lanes.array();
  return packet;
}

// Compilers find these instructions only when told.
#if defined(__AVX512F__)
template <>
inline Lanes unpack(const Packet<BFloat16>& packet) {
  return same_bits<Lanes>(_mm512_slli_epi32(_mm512_cvtepu16_epi32(same_bits<__m256i>(packet)), 16));
}
template <>
inline Lanes unpack(const Packet<Float16>& packet) {
  return same_bits<Lanes>(_mm512_cvtph_ps(same_bits<__m256i>(packet)));
}
template <>
inline Packet<Float16> pack(const Lanes& lanes) {
  return same_bits<Packet<Float16>>(_mm512_cvtps_ph(_mm512_loadu_ps(lanes.array().data()), _MM_FROUND_TO_NEAREST_INT));
}
#ifdef __AVX512BF16__
template <>
inline Packet<BFloat16> pack(const Lanes& lanes) {
  return same_bits<Packet<BFloat16>>(_mm512_cvtneps_pbh(_mm512_loadu_ps(lanes.array().data())));
}
#endif
#elif defined(__AVX2__) && defined(__F16C__)
template <>
inline Lanes unpack(const Packet<BFloat16>& packet) {
  return same_bits<Lanes>(_mm256_slli_epi32(_mm256_cvtepu16_epi32(same_bits<__m128i>(packet)), 16));
}
template <>
inline Packet<BFloat16> pack(const Lanes& lanes) {
  const __m256 values = _mm256_loadu_ps(lanes.array().data());
  const __m256i bits = _mm256_castps_si256(values);
  const __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
  const __m256i rounded =
      _mm256_srli_epi32(_mm256_add_epi32(_mm256_add_epi32(bits, _mm256_set1_epi32(0x7fff)), odd), 16);
  const __m256i is_nan = _mm256_castps_si256(_mm256_cmp_ps(values, values, _CMP_UNORD_Q));
  const __m256i codes = _mm256_blendv_epi8(rounded, _mm256_set1_epi32(0x7fc0), is_nan);
  return same_bits<Packet<BFloat16>>(
      _mm_packus_epi32(_mm256_castsi256_si128(codes), _mm256_extracti128_si256(codes, 1)));
}
template <>
inline Lanes unpack(const Packet<Float16>& packet) {
  return same_bits<Lanes>(_mm256_cvtph_ps(same_bits<__m128i>(packet)));
}
template <>
inline Packet<Float16> pack(const Lanes& lanes) {
  return same_bits<Packet<Float16>>(_mm256_cvtps_ph(_mm256_loadu_ps(lanes.array().data()), _MM_FROUND_TO_NEAREST_INT));
}
#endif

}  // namespace shale::kernels::cpu
