// Prepares the rows of a product that pairs its steps.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_PAIRING_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_PAIRING_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/paired_kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

bool PairRows(const PairingTask& task);
void ReorderRows(const uint8_t* order, int length, int rows, uint8_t* codes, ptrdiff_t stride);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_PAIRING_H_
