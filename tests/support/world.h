#pragma once

#include <shale/runtime/world.h>

namespace shale::testing {

// The ranks that this test program was started on. MPI can start only once in a process.
inline const World& world() {
  static const World world;
  return world;
}

}  // namespace shale::testing
