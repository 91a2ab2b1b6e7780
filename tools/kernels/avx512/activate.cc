#include "tools/kernels/avx512/activate.h"

#include "tools/kernels/avx512/vectors.h"
#include "tools/kernels/simd/elementwise.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

void Avx512Activate(const ActivationTask& task) { SimdElementwise<Vectors512>::Activate(task); }

void Avx512WriteCurves(const void* sums, int vectors, int rows, const Epilogue& epilogue,
                       const Place& place) {
  CurveWriter<Vectors512>::Run(sums, vectors, rows, epilogue, place);
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
