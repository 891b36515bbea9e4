#pragma once

#include <shale/engine/datasets.h>
#include <shale/engine/job.h>

namespace shale {

// Collective. Plans the job on its own data, and refuses it, with settings that fit, unless every rank has the memory.
void check_memory(Job& job, const Datasets& data);

}  // namespace shale
