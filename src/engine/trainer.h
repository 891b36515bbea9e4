#pragma once

#include <string>

#include <shale/engine/config.h>
#include <shale/runtime/world.h>

namespace shale {

// Collective: a whole run, from the model's folder to its export. `config_yaml` is saved with the results. Bad input
// is a SharedFailure, thrown before the first step; a failure of one rank in mid-run ends the job.
void train(const Config& config, const std::string& config_yaml, const World& world);

}  // namespace shale
