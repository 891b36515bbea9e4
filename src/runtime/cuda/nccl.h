#pragma once

#include <memory>
#include <string>

#include <shale/runtime/communicator.h>

namespace shale {
class World;
}

namespace shale::cuda {

// Collective. The communicator works on the current GPU's memory and streams.
std::unique_ptr<Communicator> connect_over_nccl(const World& world, bool ranks_share_a_gpu);

std::string nccl_version();

}  // namespace shale::cuda
