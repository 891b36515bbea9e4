#pragma once

#include <span>
#include <string_view>

#include <shale/runtime/integers.h>

namespace shale {

// e4m3 and e5m2 are the two fp8 formats.
enum class DType : uint8_t { f32, bf16, f16, e4m3, e5m2, i32, u8 };

constexpr int64_t size_of(DType dtype) {
  if (dtype == DType::f32 || dtype == DType::i32) return 4;
  return dtype == DType::bf16 || dtype == DType::f16 ? 2 : 1;
}

std::string_view name_of(DType dtype);

// Convert host memory between a floating-point dtype and fp32. The stored side need not be aligned. Narrowing rounds
// to the nearest value, ties to even.
void widen(DType dtype, const void* stored, std::span<float> values);
void narrow(std::span<const float> values, DType dtype, void* stored);

}  // namespace shale
