#pragma once

namespace shale {

class World;

struct CoreShare {
  // In this rank's affinity mask.
  int cores;
  // Ranks, this one included, that may run on any of them.
  int sharers;
  int host_cores;
};

// Collective. Sets the calling thread's OpenMP team to the affinity mask divided among the ranks that share it, unless
// OMP_NUM_THREADS is set.
CoreShare fit_threads_to_cores(const World& world);

// Sets it as that would, if `ranks` shared this rank's cores.
void fit_threads_to_share(int ranks);

// Each includes those before it.
enum class Instructions { other, avx2, avx512, avx512_bf16, amx };

// The best that oneDNN finds, so it follows DNNL_MAX_CPU_ISA.
Instructions processor_instructions();
inline bool processor_has_bf16() { return processor_instructions() >= Instructions::avx512_bf16; }

}  // namespace shale
