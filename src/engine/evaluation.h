#pragma once

#include <shale/engine/job.h>

namespace shale {

// Collective. The mean loss over all targets of a dataset, each row counted once.
double mean_loss(Job& job, const Dataset& dataset);

std::string describe_evaluation(double loss);

// Collective: the command that evaluates the run's newest checkpoint, or model.path if it has none.
void evaluate(const Config& config, const World& world);

}  // namespace shale
