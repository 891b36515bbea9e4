#pragma once

#include <memory>

#include <shale/runtime/communicator.h>

namespace shale {

class World;

// Collective. The communicator works on host memory and HostStreams.
std::unique_ptr<Communicator> connect_over_mpi(const World& world);

}  // namespace shale
