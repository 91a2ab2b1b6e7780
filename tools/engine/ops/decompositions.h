// The algorithms of QR, the SVD and eigenvalues, on one matrix at a time.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_DECOMPOSITIONS_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_DECOMPOSITIONS_H_

#include <complex>
#include <cstdint>

namespace graphpress {

// A row-major view.
template <typename T>
struct MatrixOf {
  T& operator()(int64_t row, int64_t column) const { return values[row * columns + column]; }
  int64_t Size() const { return rows * columns; }

  T* values;
  int64_t rows, columns;
};
using Matrix = MatrixOf<double>;
using ComplexMatrix = MatrixOf<std::complex<double>>;

// Each overwrites `a`. The results' sizes say how much of them is wanted.

// a = q r, with TensorFlow's signs. `a` becomes r.
void DecomposeQr(const Matrix& a, const Matrix& q);

// a = u diag(values) vᵀ, with the largest value first. `a` has at least as many rows as columns.
void DecomposeSvd(const Matrix& a, double* values, const Matrix& u, const Matrix& v);

// It reads the lower triangle. The least value comes first, and each vector is a column.
void DecomposeSymmetric(const Matrix& a, double* values, const Matrix& vectors);

// The value nearest to zero comes first, and each vector is a column of length 1.
void DecomposeSquare(const ComplexMatrix& a, std::complex<double>* values,
                     const ComplexMatrix& vectors);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_DECOMPOSITIONS_H_
