#pragma once

#include <cstdint>
#include <string_view>

// Marks code that nvcc compiles for the GPU as well as for the host.
#ifdef __CUDACC__
#define SHALE_SHARED __host__ __device__ __forceinline__
#else
#define SHALE_SHARED inline
#endif

namespace shale {

using std::int32_t;
using std::int64_t;

constexpr int64_t kib = 1024;
constexpr int64_t mib = 1024 * kib;
constexpr int64_t gib = 1024 * mib;

SHALE_SHARED constexpr int64_t ceil_div(int64_t value, int64_t step) { return (value + step - 1) / step; }
SHALE_SHARED constexpr int64_t round_up(int64_t value, int64_t step) { return ceil_div(value, step) * step; }
SHALE_SHARED constexpr int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
SHALE_SHARED constexpr int64_t larger(int64_t a, int64_t b) { return a < b ? b : a; }

// The SplitMix64 finalizer: a bijection whose output bits each depend on every input bit.
SHALE_SHARED constexpr uint64_t scramble(uint64_t bits) {
  bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9ULL;
  bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebULL;
  return bits ^ (bits >> 31U);
}

// Draw number `counter` of the random sequence `key`. Having no state, it gives the same on any rank, in any order.
SHALE_SHARED constexpr uint64_t random_bits(uint64_t key, uint64_t counter) {
  return scramble(scramble(key) + (counter + 1) * 0x9e3779b97f4a7c15ULL);
}

// A key for random draws that belong to one name.
inline uint64_t key_for(uint64_t key, std::string_view name) {
  for (const char letter : name) key = random_bits(key, static_cast<unsigned char>(letter));
  return key;
}

}  // namespace shale
