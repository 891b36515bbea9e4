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
  friend Lanes if_positive(Lanes test, Lanes yes, Lanes no) { return test.values > 0 ? yes.values : no.values; }
  // Both give `a` if either is NaN.
  friend Lanes max(Lanes a, Lanes b) { return a.values < b.values ? b.values : a.values; }
  friend Lanes min(Lanes a, Lanes b) { return a.values > b.values ? b.values : a.values; }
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

// The largest lane. Eigen would find it in a loop through memory.
template <int distance = Lanes::size / 2>
float largest(Lanes x) {
  x = max(x, Lanes::from([&](int lane) { return x.values[lane ^ distance]; }));
  if constexpr (distance > 1) return largest<distance / 2>(x);
  return x.values[0];
}

// Half the instructions of Eigen's, and as exact as x itself is. Results below 2e-38 may be zero.
inline Lanes exp(Lanes x) {
  // Fitted between 0 and 1, to within 1e-7.
  const auto two_to_the = [](Lanes fraction) {
    Lanes sum = 0.0018671305F;
    for (const float coefficient : {0.009017029F, 0.055799913F, 0.24016444F, 0.6931513F, 1.0F})
      sum = sum * fraction + coefficient;
    return sum;
  };
  const Lanes power = x * std::numbers::log2e_v<float>;
#ifdef __AVX512DQ__
  const Lanes fraction = Lanes::Vector(_mm512_maskz_reduce_ps(0xffff, power.values, _MM_FROUND_TO_NEG_INF));
  return Lanes::Vector(_mm512_maskz_scalef_ps(0xffff, two_to_the(fraction).values, power.values));
#else
  const Lanes bounded = min(max(power, -127.0F), 128.0F);
  const Lanes whole = bounded.array().floor();
  // Adding this leaves the exponent in the lowest bits.
  const Lanes::Words exponent = Lanes::Words((whole + (0x1p23F + 127)).values) << 23U;
  return two_to_the(bounded - whole) * Lanes::Vector(exponent);
#endif
}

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
