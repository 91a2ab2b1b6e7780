// 3x3 depthwise convolution on AVX-512 VNNI, which reads in place and requantizes in registers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_DEPTHWISE_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_DEPTHWISE_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

void VnniDepthwise3x3(const Depthwise3x3Task& task);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_DEPTHWISE_H_
