#include "tools/kernels/avx512/activate.h"

#include "tools/kernels/avx512/vectors.h"
#include "tools/kernels/simd/elementwise.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

void Avx512Activate(const ActivationTask& task) { SimdElementwise<Vectors512>::Activate(task); }

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
