// Winograd's products and output transform on AVX-512 VNNI, which rounds in registers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_WINOGRAD_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_WINOGRAD_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

void VnniWinograd(const WinogradTask& task);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_WINOGRAD_H_
