#pragma once

#include <optional>

#include <shale/data/dataset.h>
#include <shale/data/store/cache.h>

namespace shale {

// Collective: tokenizes the data files into `store` on the disk of rank 0, which alone has `inputs`. The result does
// not depend on the number of ranks or threads.
void tokenize_files(const std::optional<StoreInputs>& inputs, const std::filesystem::path& store,
                    const DatasetOptions& options, const World& world);

}  // namespace shale
