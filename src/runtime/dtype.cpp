#include <array>

#include <shale/runtime/dtype.h>
#include <shale/runtime/error.h>
#include <shale/runtime/floats.h>

namespace shale {
namespace {

struct Float32 {
  float value;

  static Float32 from(float wide) { return {wide}; }
  float to_float() const { return value; }
};

template <class Visitor>
void with_format(DType dtype, Visitor visit) {
  switch (dtype) {
    case DType::f32:
      return visit(Float32{});
    case DType::bf16:
      return visit(BFloat16{});
    case DType::f16:
      return visit(Float16{});
    case DType::e4m3:
      return visit(Float8E4M3{});
    case DType::e5m2:
      return visit(Float8E5M2{});
    default:
      throw Error("{} is not a floating-point dtype", name_of(dtype));
  }
}

}  // namespace

std::string_view name_of(DType dtype) {
  constexpr std::array names{"fp32", "bf16", "fp16", "fp8-e4m3", "fp8-e5m2", "int32", "uint8"};
  return names.at(static_cast<size_t>(dtype));
}

void widen(DType dtype, const void* stored, std::span<float> values) {
  with_format(dtype, [=](auto element) {
    for (size_t i = 0; i < values.size(); ++i) {
      std::memcpy(&element, static_cast<const char*>(stored) + i * sizeof(element), sizeof(element));
      values[i] = element.to_float();
    }
  });
}

void narrow(std::span<const float> values, DType dtype, void* stored) {
  with_format(dtype, [=](auto element) {
    for (size_t i = 0; i < values.size(); ++i) {
      element = decltype(element)::from(values[i]);
      std::memcpy(static_cast<char*>(stored) + i * sizeof(element), &element, sizeof(element));
    }
  });
}

}  // namespace shale
