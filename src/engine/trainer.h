#pragma once

#include <string>

#include <shale/engine/config.h>
#include <shale/runtime/world.h>

namespace shale {

struct Architecture;

enum class Ending : uint8_t { finished, stopped_with_checkpoint };

// Collective: a whole run, or what is left of it in output.dir, up to its export. `config_yaml` is saved with the
// results. Bad input is a SharedFailure, thrown before the first step; a failure of one rank in mid-run ends the job.
Ending train(const Config& config, const std::string& config_yaml, const World& world,
             const Architecture* architecture = nullptr);

}  // namespace shale
