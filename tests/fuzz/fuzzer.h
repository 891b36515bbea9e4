#pragma once

#include <cstdio>
#include <cstdlib>
#include <string_view>

#include <shale/runtime/error.h>

// Each fuzzer is one source file that includes this and defines `fuzz`.
namespace shale::testing {

// May throw InputError. Any other exception is a finding, as are a crash, a leak and running out of time or memory.
void fuzz(std::string_view input);

inline void require(bool holds, const char* promise) {
  if (holds) return;
  std::fprintf(stderr, "broken: %s\n", promise);
  std::abort();
}

}  // namespace shale::testing

// NOLINTNEXTLINE(readability-identifier-naming, misc-definitions-in-headers)
extern "C" int LLVMFuzzerTestOneInput(const char* bytes, size_t size) {
  try {
    shale::testing::fuzz({bytes, size});
  } catch (const shale::InputError& error) {
    shale::testing::require(*error.what() != '\0', "a refusal gives a reason");
  }
  return 0;
}
