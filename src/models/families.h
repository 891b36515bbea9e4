#pragma once

#include <shale/models/architecture.h>

// Shale's own.
namespace shale {

Architecture bert(const ModelFolder& folder);
Architecture decoder(const ModelFolder& folder);
Architecture llava(const ModelFolder& folder);
Architecture qwen3_vl(const ModelFolder& folder);

}  // namespace shale
