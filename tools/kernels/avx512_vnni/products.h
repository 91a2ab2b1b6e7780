// Matrix products and convolutions on AVX-512 VNNI, whose epilogues work in registers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_PRODUCTS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_PRODUCTS_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

constexpr int kVnniTileRows = 6;

void VnniGemm(const GemmTask& task);
void VnniGemv(const GemmTask& task);
void VnniDirect(const DirectTask& task);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_PRODUCTS_H_
