// What the CPU at hand offers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_CPU_H_
#define GRAPHPRESS_TOOLS_KERNELS_CPU_H_

#include <cstdint>

namespace graphpress {

// A feature counts only if the operating system also saves its registers.
struct CpuFeatures {
  bool avx2, avx_vnni, avx512, avx512_vnni, amx;
  bool avx512_zen;                     // An AMD core with AVX-512 VNNI and VBMI2.
  bool neon, neon_fma, dotprod, i8mm;  // Only ARMv7 has neon_fma: on ARMv8, neon includes it.
};

// On a CPU with AMX, the first call asks Linux for permission to use it, and a refusal counts as
// its absence.
const CpuFeatures& ThisCpu();

// Whether cores may be several times slower than others, as a phone's little ones are.
#if defined(__aarch64__) || defined(__arm__)
constexpr bool kCoresMayDiffer = true;
#else
constexpr bool kCoresMayDiffer = false;
#endif

// The size of one core's second-level cache, or an estimate if the system does not report it.
int64_t SecondLevelCacheBytes();

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_CPU_H_
