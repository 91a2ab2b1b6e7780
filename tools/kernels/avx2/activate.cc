#include "tools/kernels/avx2/activate.h"

#include "tools/kernels/avx2/vectors.h"
#include "tools/kernels/simd/elementwise.h"

namespace graphpress {
inline namespace GRAPHPRESS_BUILD {

void Avx2Activate(const ActivationTask& task) { SimdElementwise<Vectors256>::Activate(task); }

void Avx2WriteCurves(const void* sums, int vectors, int rows, const Epilogue& epilogue,
                     const Place& place) {
  CurveWriter<Vectors256>::Run(sums, vectors, rows, epilogue, place);
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
