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
using ComplexMatrix = MatrixOf<std::complex<double>>;

inline double Conjugate(double value) { return value; }
inline std::complex<double> Conjugate(std::complex<double> value) { return conj(value); }

// Each overwrites `a`. The results' sizes say how much of them is wanted. T is double or its
// complex form.

// a = q r, with TensorFlow's signs. `a` becomes r.
template <typename T>
void DecomposeQr(const MatrixOf<T>& a, const MatrixOf<T>& q);

// a = u diag(values) vᴴ, with the largest value first. `a` has at least as many rows as columns.
template <typename T>
void DecomposeSvd(const MatrixOf<T>& a, T* values, const MatrixOf<T>& u, const MatrixOf<T>& v);

// It reads the lower triangle. The least value comes first, and each vector is a column.
template <typename T>
void DecomposeSelfAdjoint(const MatrixOf<T>& a, T* values, const MatrixOf<T>& vectors);

// The value nearest to zero comes first, and each vector is a column of length 1.
void DecomposeSquare(const ComplexMatrix& a, std::complex<double>* values,
                     const ComplexMatrix& vectors);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_DECOMPOSITIONS_H_
