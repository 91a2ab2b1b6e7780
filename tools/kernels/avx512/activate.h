// The nonlinearities are the largest kernel, so all paths with AVX-512 share one copy of them.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_ACTIVATE_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_ACTIVATE_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

void Avx512Activate(const ActivationTask& task);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_ACTIVATE_H_
