#pragma once

#include <shale/runtime/integers.h>

namespace shale::jinja {

constexpr int64_t max_template_bytes = mib;
// Of tags and brackets in the source.
constexpr int max_nesting = 64;

// What one rendering may use. Steps and bytes grow with the size of the variables.
struct Limits {
  int64_t steps = 20'000'000;
  int64_t steps_per_input_byte = 16;
  // Of values, and of the output.
  int64_t bytes = 256 * mib;
  int64_t bytes_per_input_byte = 16;
  // Of calls, expressions and values.
  int depth = 400;
};

}  // namespace shale::jinja
