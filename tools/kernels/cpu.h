// What the CPU at hand offers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_CPU_H_
#define GRAPHPRESS_TOOLS_KERNELS_CPU_H_

#include <cstdint>

namespace graphpress {

// Each is true only if the operating system keeps its registers too.
struct CpuFeatures {
  bool avx2, avx_vnni, avx512, avx512_vnni, amx;
};

// On a CPU with AMX, the first call asks Linux for permission to use it, and a refusal counts as
// its absence.
const CpuFeatures& ThisCpu();

// Of one core.
int64_t SecondLevelCacheBytes();

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_CPU_H_
