#pragma once

#include <array>
#include <string_view>

namespace shale {

// The fields of a row that data.columns may find under other names.
constexpr auto row_fields =
    std::to_array<std::string_view>({"text", "messages", "tools", "system", "prompt", "completion", "instruction",
                                     "input", "output", "input_ids", "labels"});

}  // namespace shale
