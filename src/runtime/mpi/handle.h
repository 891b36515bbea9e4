#pragma once

#include <span>

#include <mpi.h>

#include <shale/runtime/world.h>

namespace shale {

struct World::Handle {
  MPI_Comm comm = MPI_COMM_NULL;
};

void check_mpi(int status, const char* call);

// Waits for the requests. MPI_Wait would spin, and take a core from the threads that compute.
void wait_politely(std::span<MPI_Request> requests);

}  // namespace shale
