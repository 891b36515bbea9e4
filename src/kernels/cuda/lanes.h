#pragma once

#ifdef __CUDACC__
#include <cuda_bf16.h>
#include <cuda_fp16.h>
#endif

#include <shale/kernels/kernel.h>
#include <shale/runtime/floats.h>

// A host compiler reads this file too, so that tests can run the GPU's kernels without one.
namespace shale::kernels::cuda {

#ifdef __CUDACC__
// The special function unit's versions, good to a few units in the last place.
SHALE_KERNEL float fast_exp(float x) { return __expf(x); }
SHALE_KERNEL float fast_divide(float a, float b) { return __fdividef(a, b); }
#else
inline float fast_exp(float x) { return expf(x); }
inline float fast_divide(float a, float b) { return a / b; }
#endif

// One thread's registers: as many values as a 16-byte access to bf16 moves.
struct Lanes {
  static constexpr int size = 8;

  float values[size];

  Lanes() = default;
  SHALE_KERNEL Lanes(float value) : Lanes(from([=](int /*lane*/) { return value; })) {}

  template <class Value>
  SHALE_KERNEL static Lanes from(Value value) {
    Lanes lanes;
    SHALE_UNROLL
    for (int lane = 0; lane < size; ++lane) lanes[lane] = value(lane);
    return lanes;
  }

  SHALE_KERNEL float& operator[](int lane) { return values[lane]; }
  SHALE_KERNEL float operator[](int lane) const { return values[lane]; }

  template <class Change>
  SHALE_KERNEL Lanes changed(Change change) const {
    return from([&](int lane) { return change(values[lane], static_cast<uint32_t>(lane)); });
  }

  // clang-format off
  SHALE_KERNEL friend Lanes operator+(const Lanes& a, const Lanes& b) { return from([&](int i) { return a[i] + b[i]; }); }
  SHALE_KERNEL friend Lanes operator-(const Lanes& a, const Lanes& b) { return from([&](int i) { return a[i] - b[i]; }); }
  SHALE_KERNEL friend Lanes operator*(const Lanes& a, const Lanes& b) { return from([&](int i) { return a[i] * b[i]; }); }
  SHALE_KERNEL friend Lanes operator/(const Lanes& a, const Lanes& b) { return from([&](int i) { return fast_divide(a[i], b[i]); }); }
  SHALE_KERNEL friend Lanes max(const Lanes& a, const Lanes& b) { return from([&](int i) { return fmaxf(a[i], b[i]); }); }
  SHALE_KERNEL friend Lanes if_positive(const Lanes& test, const Lanes& yes, const Lanes& no) { return from([&](int i) { return test[i] > 0 ? yes[i] : no[i]; }); }
  SHALE_KERNEL friend Lanes exp(const Lanes& x) { return from([&](int i) { return fast_exp(x[i]); }); }
  SHALE_KERNEL friend Lanes log(const Lanes& x) { return from([&](int i) { return logf(x[i]); }); }
  SHALE_KERNEL friend Lanes sqrt(const Lanes& x) { return from([&](int i) { return sqrtf(x[i]); }); }
  SHALE_KERNEL friend Lanes sine(const Lanes& x) { return from([&](int i) { return sinf(x[i]); }); }
  SHALE_KERNEL friend Lanes cosine(const Lanes& x) { return from([&](int i) { return cosf(x[i]); }); }
  // clang-format on
};

// Conversions, which on a GPU are single instructions.
template <class T>
SHALE_KERNEL float to_float(T value) {
  if constexpr (std::is_same_v<T, float>) {
    return value;
#ifdef __CUDACC__
  } else if constexpr (std::is_same_v<T, Float16>) {
    return __half2float(__ushort_as_half(value.bits));
#endif
  } else {
    return value.to_float();
  }
}

// Two values of a two-byte type, in the order of memory.
template <class T>
SHALE_KERNEL uint32_t pair_of(float first, float second) {
#ifdef __CUDACC__
  return std::is_same_v<T, Float16> ? same_bits<uint32_t>(__floats2half2_rn(first, second))
                                    : same_bits<uint32_t>(__floats2bfloat162_rn(first, second));
#else
  return uint32_t{T::from(first).bits} | uint32_t{T::from(second).bits} << 16U;
#endif
}

// What one instruction moves.
struct alignas(16) Words {
  uint32_t words[4];
};

SHALE_KERNEL void store_words(void* to, Words value) {
#ifdef __CUDACC__
  // An assignment would let the compiler split the store.
  __stwb(static_cast<uint4*>(to), {value.words[0], value.words[1], value.words[2], value.words[3]});
#else
  *static_cast<Words*>(to) = value;
#endif
}

struct Memory {
  using Lanes = cuda::Lanes;

  // Other warps run while one waits.
  SHALE_KERNEL static void prefetch(const void* /*place*/) {}

  template <class T>
  SHALE_KERNEL static Lanes load(const T* from) {
    const Words first = *reinterpret_cast<const Words*>(from);
    if constexpr (std::is_same_v<T, float>) {
      const Words second = *reinterpret_cast<const Words*>(from + 4);
      return Lanes::from([&](int i) { return same_bits<float>(i < 4 ? first.words[i] : second.words[i - 4]); });
    } else {
      return Lanes::from([&](int i) { return to_float(T{static_cast<uint16_t>(first.words[i / 2] >> (i % 2 * 16))}); });
    }
  }

  template <class T>
  SHALE_KERNEL static void store(T* to, const Lanes& lanes) {
    const auto word = [&](int i) {
      if constexpr (std::is_same_v<T, float>) {
        return same_bits<uint32_t>(lanes[i]);
      } else {
        return pair_of<T>(lanes[2 * i], lanes[2 * i + 1]);
      }
    };
    store_words(to, {word(0), word(1), word(2), word(3)});
    if constexpr (std::is_same_v<T, float>) store_words(to + 4, {word(4), word(5), word(6), word(7)});
  }

  template <class T>
  SHALE_KERNEL static Lanes load_some(const T* from, int count) {
    return Lanes::from([&](int lane) { return lane < count ? to_float(from[lane]) : 0.0F; });
  }
  template <class T>
  SHALE_KERNEL static void store_some(T* to, const Lanes& lanes, int count) {
    SHALE_UNROLL
    for (int lane = 0; lane < Lanes::size; ++lane) {
      if constexpr (std::is_same_v<T, float>) {
        if (lane < count) to[lane] = lanes[lane];
      } else {
        if (lane < count) to[lane] = {static_cast<uint16_t>(pair_of<T>(lanes[lane], 0))};
      }
    }
  }
};

}  // namespace shale::kernels::cuda
