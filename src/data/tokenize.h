#pragma once

#include <optional>

#include <shale/data/dataset.h>
#include <shale/data/store/cache.h>

namespace shale {

// Collective: tokenizes the data files into `stores` on the disk of rank 0, which alone has `inputs`. The result does
// not depend on the number of ranks or threads.
void tokenize_files(const std::optional<StoreInputs>& inputs, std::span<const std::filesystem::path> stores,
                    const DatasetOptions& options, const World& world);

}  // namespace shale
