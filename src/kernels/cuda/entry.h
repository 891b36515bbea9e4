#pragma once

#include <shale/runtime/device.h>

// The one symbol that libshale_cuda.so exports. The caller owns the device.
extern "C" [[gnu::visibility("default")]] shale::Device* shale_open_cuda(int local_rank);
