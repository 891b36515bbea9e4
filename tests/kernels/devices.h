#pragma once

#include <array>
#include <cmath>
#include <map>
#include <random>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include <shale/kernels/arithmetic.h>
#include <shale/kernels/devices.h>
#include <shale/runtime/tensor.h>

// One test body for every device. Each test program links one definition of the first two functions.
namespace shale::testing {

std::vector<std::string> device_names();
std::unique_ptr<Device> open_test_device(const std::string& name);

using Doubles = std::vector<double>;

inline constexpr std::array all_dtypes{DType::f32, DType::bf16, DType::f16};

// The relative error of a few roundings to the dtype, or of a long fp32 sum.
inline double rounding_of(DType dtype) { return dtype == DType::f32 ? 3e-6 : dtype == DType::bf16 ? 8e-3 : 1e-3; }

inline double norm_of(const Doubles& values) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  return std::sqrt(squares);
}

// Infinite when the sizes differ, and NaN when any value is.
inline double relative_error(const Doubles& got, const Doubles& wanted) {
  if (got.size() != wanted.size()) return INFINITY;
  Doubles errors = got;
  for (size_t i = 0; i < got.size(); ++i) errors[i] -= wanted[i];
  return norm_of(errors) / std::max(norm_of(wanted), 1e-30);
}

class OnDevice : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    // Starting a GPU takes seconds. Its libraries end with the process, so it is never destroyed.
    static auto& devices = *new std::map<std::string, std::unique_ptr<Device>>;
    try {
      if (!devices[GetParam()]) devices[GetParam()] = open_test_device(GetParam());
    } catch (const NoGpu& reason) {
      GTEST_SKIP() << reason.what();
    }
    device_ = devices[GetParam()].get();
  }

  Device& device() const { return *device_; }

  // Normal values that the dtype holds exactly.
  Doubles draw(int64_t count, DType dtype, double spread = 1, double mean = 0) {
    std::normal_distribution<double> normal(mean, spread);
    std::vector<float> values(count);
    for (float& value : values) value = static_cast<float>(normal(random_));
    std::vector<std::byte> stored(count * size_of(dtype));
    narrow(values, dtype, stored.data());
    widen(dtype, stored.data(), values);
    return {values.begin(), values.end()};
  }

  Tensor upload(const Doubles& values, DType dtype, const Shape& shape) const {
    std::vector<std::byte> stored(values.size() * size_of(dtype));
    narrow(std::vector<float>(values.begin(), values.end()), dtype, stored.data());
    Tensor tensor(device(), dtype, shape);
    device().upload(stored, tensor.data());
    return tensor;
  }

  static Doubles download(const Tensor& tensor) {
    const std::vector<float> values = tensor.download();
    return {values.begin(), values.end()};
  }

  std::mt19937_64 random_{20240607};

 private:
  Device* device_ = nullptr;
};

}  // namespace shale::testing

// Names the tests Suite.Test/cpu and so on.
#define SHALE_ON_EVERY_DEVICE(Suite)                                                     \
  INSTANTIATE_TEST_SUITE_P(, Suite, ::testing::ValuesIn(shale::testing::device_names()), \
                           [](const auto& test) { return test.param; })
