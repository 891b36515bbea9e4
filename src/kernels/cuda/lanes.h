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

  // clang-format off
  SHALE_KERNEL friend Lanes operator+(const Lanes& a, const Lanes& b) { return from([&](int i) { return a[i] + b[i]; }); }
  SHALE_KERNEL friend Lanes operator-(const Lanes& a, const Lanes& b) { return from([&](int i) { return a[i] - b[i]; }); }
  SHALE_KERNEL friend Lanes operator*(const Lanes& a, const Lanes& b) { return from([&](int i) { return a[i] * b[i]; }); }
  SHALE_KERNEL friend Lanes operator/(const Lanes& a, const Lanes& b) { return from([&](int i) { return fast_divide(a[i], b[i]); }); }
  SHALE_KERNEL friend Lanes max(const Lanes& a, const Lanes& b) { return from([&](int i) { return fmaxf(a[i], b[i]); }); }
  SHALE_KERNEL friend Lanes exp(const Lanes& x) { return from([&](int i) { return fast_exp(x[i]); }); }
  SHALE_KERNEL friend Lanes sqrt(const Lanes& x) { return from([&](int i) { return sqrtf(x[i]); }); }
  SHALE_KERNEL friend Lanes sine(const Lanes& x) { return from([&](int i) { return sinf(x[i]); }); }
  SHALE_KERNEL friend Lanes cosine(const Lanes& x) { return from([&](int i) { return cosf(x[i]); }); }
  // clang-format on
};

// Conversions, which on a GPU are single instructions.
template <class T>
struct Native {
  SHALE_KERNEL static float widen(T value) { return value.to_float(); }
  SHALE_KERNEL static T narrow(float value) { return T::from(value); }
};
template <>
struct Native<float> {
  SHALE_KERNEL static float widen(float value) { return value; }
  SHALE_KERNEL static float narrow(float value) { return value; }
};
#ifdef __CUDACC__
template <>
SHALE_KERNEL BFloat16 Native<BFloat16>::narrow(float value) {
  return {__bfloat16_as_ushort(__float2bfloat16_rn(value))};
}
template <>
SHALE_KERNEL float Native<Float16>::widen(Float16 value) {
  return __half2float(__ushort_as_half(value.bits));
}
template <>
SHALE_KERNEL Float16 Native<Float16>::narrow(float value) {
  return {__half_as_ushort(__float2half_rn(value))};
}
#endif

struct Memory {
  using Lanes = cuda::Lanes;

  // What one instruction moves.
  struct alignas(16) Words {
    uint32_t words[4];
  };
  template <class T>
  struct Packet {
    T values[Lanes::size];
  };
  template <class T>
  struct PacketWords {
    Words parts[sizeof(Packet<T>) / sizeof(Words)];
  };

  template <class T>
  SHALE_KERNEL static Lanes load(const T* from) {
    const PacketWords<T> words = *reinterpret_cast<const PacketWords<T>*>(from);
    const auto packet = same_bits<Packet<T>>(words);
    return Lanes::from([&](int lane) { return Native<T>::widen(packet.values[lane]); });
  }
  template <class T>
  SHALE_KERNEL static void store(T* to, const Lanes& lanes) {
    Packet<T> packet;
    SHALE_UNROLL
    for (int lane = 0; lane < Lanes::size; ++lane) packet.values[lane] = Native<T>::narrow(lanes[lane]);
    *reinterpret_cast<PacketWords<T>*>(to) = same_bits<PacketWords<T>>(packet);
  }

  template <class T>
  SHALE_KERNEL static Lanes load_some(const T* from, int count) {
    return Lanes::from([&](int lane) { return lane < count ? Native<T>::widen(from[lane]) : 0.0F; });
  }
  template <class T>
  SHALE_KERNEL static void store_some(T* to, const Lanes& lanes, int count) {
    SHALE_UNROLL
    for (int lane = 0; lane < Lanes::size; ++lane) {
      if (lane < count) to[lane] = Native<T>::narrow(lanes[lane]);
    }
  }
};

}  // namespace shale::kernels::cuda
