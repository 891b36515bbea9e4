#pragma once

#include <shale/runtime/allocator.h>

namespace shale::cuda {

// An Arena on the current GPU. With SHALE_SEPARATE_ALLOCATIONS set, each block comes from the driver instead, which
// is slow but lets compute-sanitizer see where it ends.
std::unique_ptr<Allocator> make_gpu_allocator();

}  // namespace shale::cuda
