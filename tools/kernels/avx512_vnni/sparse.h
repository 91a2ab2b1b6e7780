// Products that skip single inputs, on AMD's cores with AVX-512. They also need VBMI2.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_SPARSE_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_SPARSE_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/sparse_kernels.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

int ListLiveInputs(const ListTask& task);
void MultiplyLists(const SparseTask& task);

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_SPARSE_H_
