#pragma once

#include <string>

#include <shale/runtime/integers.h>

namespace shale {

// What a family calls the parts of the block, under the scope of its layer.
struct ExpertNames {
  std::string block;
  std::string gate;
  std::string up;
  std::string down;
};

struct ExpertOptions {
  int64_t experts = 0;
  int64_t per_token = 0;
  int64_t width = 0;
  bool renormalize = false;
  ExpertNames names;
};

}  // namespace shale
