// The nonlinearities are the largest kernels, so both 256-bit paths share one copy of them.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_ACTIVATE_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_ACTIVATE_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/kernels.h"

namespace graphpress {

struct Place;

inline namespace GRAPHPRESS_BUILD {

void Avx2Activate(const ActivationTask& task);
void Avx2WriteCurves(const void* sums, int vectors, int rows, const Epilogue& epilogue,
                     const Place& place);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_ACTIVATE_H_
