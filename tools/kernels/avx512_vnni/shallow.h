// Products of a few steps on AVX-512 VNNI, which keep their weights in registers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_SHALLOW_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_SHALLOW_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

ShallowKernel* VnniShallowKernel(int lines, int line_bytes);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_SHALLOW_H_
