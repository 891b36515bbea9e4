#pragma once

#include <cstring>

#include <shale/kernels/columns.h>
#include <shale/kernels/cpu/lanes.h>

namespace shale::kernels::cpu {

struct Memory {
  using Lanes = cpu::Lanes;

  template <class T>
  static Lanes load(const T* from) {
    Packet<T> packet;
    std::memcpy(&packet, from, sizeof(packet));
    return unpack(packet);
  }
  template <class T>
  static void store(T* to, const Lanes& lanes) {
    const Packet<T> packet = pack<T>(lanes);
    std::memcpy(to, &packet, sizeof(packet));
  }

  static void prefetch(const void* place) { __builtin_prefetch(place); }

  // For AVX2, GCC would do that memcpy in halves through the stack, and stall on reading them back whole.
  static Lanes load(const float* from) { return Lanes::Array::Map(from); }
  static void store(float* to, const Lanes& lanes) { Lanes::Array::Map(to) = lanes.array(); }

#if defined(__AVX512BW__) && defined(__AVX512VL__)
  template <class T>
  static Lanes load_some(const T* from, int count) {
    const __mmask16 wanted = (1U << count) - 1;
    if constexpr (sizeof(T) == 4) return unpack(same_bits<Packet<T>>(_mm512_maskz_loadu_ps(wanted, from)));
    if constexpr (sizeof(T) == 2) return unpack(same_bits<Packet<T>>(_mm256_maskz_loadu_epi16(wanted, from)));
    if constexpr (sizeof(T) == 1) return unpack(same_bits<Packet<T>>(_mm_maskz_loadu_epi8(wanted, from)));
  }
  template <class T>
  static void store_some(T* to, Lanes lanes, int count) {
    const __mmask16 wanted = (1U << count) - 1;
    if constexpr (sizeof(T) == 4) _mm512_mask_storeu_ps(to, wanted, same_bits<__m512>(pack<T>(lanes)));
    if constexpr (sizeof(T) == 2) _mm256_mask_storeu_epi16(to, wanted, same_bits<__m256i>(pack<T>(lanes)));
    if constexpr (sizeof(T) == 1) _mm_mask_storeu_epi8(to, wanted, same_bits<__m128i>(pack<T>(lanes)));
  }
#else
  // Rare, so kept out of the kernels' code.
  template <class T>
  [[gnu::noinline]] static Lanes load_some(const T* from, int count) {
    Packet<T> packet{};
    std::memcpy(&packet, from, count * sizeof(T));
    return unpack(packet);
  }
#if defined(__AVX2__) && !defined(__AVX512F__)
  static Lanes load_some(const float* from, int count) {
    const __m256i wanted = _mm256_cmpgt_epi32(_mm256_set1_epi32(count), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    return same_bits<Lanes>(_mm256_maskload_ps(from, wanted));
  }
#endif
  template <class T>
  [[gnu::noinline]] static void store_some(T* to, Lanes lanes, int count) {
    const Packet<T> packet = pack<T>(lanes);
    std::memcpy(to, &packet, count * sizeof(T));
  }
#endif
};

// On the CPU a team is one thread.
template <class T>
struct Team {
  using Element = T;
  using Lanes = cpu::Lanes;

  template <class Visit>
  void each(int64_t count, Visit visit) const {
    int64_t first = 0;
    for (; first + Lanes::size <= count; first += Lanes::size) visit(Columns<Memory, T, true>{first, Lanes::size});
    if (first < count) visit(Columns<Memory, T, false>{first, static_cast<int>(count - first)});
  }

  float sum(const Lanes& lanes) const { return lanes.array().sum(); }
  float max(const Lanes& lanes) const { return largest(lanes); }
  bool leads() const { return true; }
};

}  // namespace shale::kernels::cpu
