#include "tools/engine/ops/decompositions.h"

#include <algorithm>
#include <cfloat>

#include "tools/graphdef/error.h"
#include "tools/kernels/memory_limit.h"

namespace graphpress {
namespace {

using Complex = std::complex<double>;

// A library that calls hypot itself would not load before glibc 2.35.
double Hypot(double x, double y) { return std::abs(Complex(x, y)); }

template <typename T>
void SetIdentity(const MatrixOf<T>& m) {
  std::fill_n(m.values, m.Size(), T());
  for (int64_t k = 0; k < std::min(m.rows, m.columns); ++k) m(k, k) = 1;
}

// Divides by a power of two near the largest value, so that squares stay in range. Returns that
// power, or NaN if a value is not finite.
template <typename T>
double Normalize(const MatrixOf<T>& m) {
  double largest = 0;
  for (int64_t i = 0; i < m.Size(); ++i) {
    if (!(std::abs(m.values[i]) <= DBL_MAX)) return NAN;
    largest = std::max(largest, std::abs(m.values[i]));
  }
  const double scale = largest ? std::ldexp(1.0, std::ilogb(largest)) : 1;
  for (int64_t i = 0; i < m.Size(); ++i) m.values[i] /= scale;
  return scale;
}

template <typename T>
double ColumnNorm(const MatrixOf<T>& m, int64_t column, int64_t first_row = 0) {
  double sum = 0;
  for (int64_t row = first_row; row < m.rows; ++row) sum += std::norm(m(row, column));
  return std::sqrt(sum);
}

// Orders `values` by `key`, and the columns of the matrices with them.
template <typename T, typename Key>
void SortColumns(T* values, int64_t count, Key key, std::initializer_list<MatrixOf<T>> matrices) {
  for (int64_t i = 0; i < count; ++i) {
    int64_t least = i;
    for (int64_t k = i + 1; k < count; ++k) least = key(values[k]) < key(values[least]) ? k : least;
    std::swap(values[i], values[least]);
    for (const MatrixOf<T>& m : matrices) {
      for (int64_t row = 0; row < m.rows; ++row) std::swap(m(row, i), m(row, least));
    }
  }
}

// Applies the Householder reflection whose vector lies below the diagonal in column k of `a`.
template <typename T>
void Reflect(const MatrixOf<T>& a, int64_t k, T factor, const MatrixOf<T>& m,
             int64_t first_column) {
  for (int64_t column = first_column; factor != 0. && column < m.columns; ++column) {
    T sum = m(k, column);
    for (int64_t row = k + 1; row < a.rows; ++row) sum += Conjugate(a(row, k)) * m(row, column);
    m(k, column) -= sum *= factor;
    for (int64_t row = k + 1; row < a.rows; ++row) m(row, column) -= sum * a(row, k);
  }
}

// One-sided Jacobi: turns pairs of columns until all are at right angles, and `v` with them.
template <typename T>
void Orthogonalize(const MatrixOf<T>& a, const MatrixOf<T>& v) {
  constexpr int kMostSweeps = 60;  // It takes about ten.
  SetIdentity(v);
  bool has_turned = true;
  for (int sweep = 0; has_turned && sweep < kMostSweeps; ++sweep) {
    has_turned = false;
    for (int64_t i = 0; i < a.columns; ++i) {
      for (int64_t j = 0; j < i; ++j) {
        double ii = 0, jj = 0;
        T ij = 0;
        for (int64_t row = 0; row < a.rows; ++row) {
          ii += std::norm(a(row, i)), jj += std::norm(a(row, j));
          ij += Conjugate(a(row, i)) * a(row, j);
        }
        if (!(std::norm(ij) > DBL_EPSILON * DBL_EPSILON * a.rows * ii * jj)) continue;
        has_turned = true;
        const double ratio = (jj - ii) / (2 * std::abs(ij));
        const double tangent = std::copysign(1 / (std::abs(ratio) + Hypot(1, ratio)), ratio);
        const double cosine = 1 / Hypot(1, tangent);
        const T sine = cosine * tangent * (ij / std::abs(ij));
        for (const MatrixOf<T>& m : {a, v}) {
          for (int64_t row = 0; row < m.rows; ++row) {
            const T x = m(row, i), y = m(row, j);
            m(row, i) = cosine * x - Conjugate(sine) * y, m(row, j) = sine * x + cosine * y;
          }
        }
      }
    }
  }
}

// Turns rows k and k + 1 of `a` so that (x, y) would become (length, 0). The columns of `a` and `q`
// turn back, which keeps q a qᴴ as it is.
void Rotate(const ComplexMatrix& a, const ComplexMatrix& q, int64_t k, Complex x, Complex y) {
  if (y == 0.) return;
  const double length = Hypot(abs(x), abs(y));
  x /= length, y /= length;
  for (int64_t column = 0; column < a.columns; ++column) {
    const Complex upper = a(k, column), lower = a(k + 1, column);
    a(k, column) = conj(x) * upper + conj(y) * lower, a(k + 1, column) = x * lower - y * upper;
  }
  for (const ComplexMatrix& m : {a, q}) {
    for (int64_t row = 0; row < m.rows; ++row) {
      const Complex left = m(row, k), right = m(row, k + 1);
      m(row, k) = left * x + right * y, m(row, k + 1) = right * conj(x) - left * conj(y);
    }
  }
}

void ClearBelow(const ComplexMatrix& a, const ComplexMatrix& q, int64_t row, int64_t column) {
  Rotate(a, q, row, a(row, column), a(row + 1, column));
  a(row + 1, column) = 0;
}

// Wilkinson's shift: the eigenvalue of the last 2x2 block that is nearer to its corner.
Complex ShiftAt(const ComplexMatrix& a, int64_t last) {
  const Complex half = (a(last - 1, last - 1) - a(last, last)) / 2.;
  const Complex root = sqrt(half * half + a(last - 1, last) * a(last, last - 1));
  return a(last, last) + (abs(half + root) < abs(half - root) ? half + root : half - root);
}

// Schur's form, by way of Hessenberg's and the shifted QR algorithm.
void Triangulate(const ComplexMatrix& a, const ComplexMatrix& q) {
  constexpr int kMostTries = 300;  // It takes about three for each eigenvalue.
  SetIdentity(q);
  for (int64_t column = 0; column < a.columns; ++column) {
    for (int64_t row = a.rows - 2; row > column; --row) ClearBelow(a, q, row, column);
  }
  for (int64_t last = a.rows - 1, tries = 0; last > 0;) {
    int64_t first = last;
    while (first > 0 && abs(a(first, first - 1)) > DBL_EPSILON) --first;
    if (first > 0) a(first, first - 1) = 0;
    if (first == last) {
      --last, tries = 0;
      continue;
    }
    Require(++tries < kMostTries, "the eigenvalues of a matrix do not converge");
    // An odd shift now and then breaks a cycle.
    const Complex shift =
        ShiftAt(a, last) + (tries % 10 ? 0. : Complex(.6, .8) * a(last, last - 1));
    Rotate(a, q, first, a(first, first) - shift, a(first + 1, first));
    for (int64_t row = first + 1; row < last; ++row) ClearBelow(a, q, row, row - 1);
  }
}

}  // namespace

template <typename T>
void DecomposeQr(const MatrixOf<T>& a, const MatrixOf<T>& q) {
  const double scale = Normalize(a);
  Table<T> factors(std::min(a.rows, a.columns));
  for (int64_t k = 0; k < int64_t(factors.size()); ++k) {
    const T corner = a(k, k);
    if (ColumnNorm(a, k, k + 1) == 0 && std::imag(corner) == 0) continue;
    const double length = ColumnNorm(a, k, k) * (std::real(corner) < 0 ? 1 : -1);
    for (int64_t row = k + 1; row < a.rows; ++row) a(row, k) /= corner - length;
    factors[k] = (length - corner) / length;
    Reflect(a, k, Conjugate(factors[k]), a, k + 1);
    a(k, k) = length;
  }
  SetIdentity(q);
  for (int64_t k = factors.size(); k-- > 0;) Reflect(a, k, factors[k], q, 0);
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t column = 0; column < a.columns; ++column)
      a(row, column) = column < row ? 0 : a(row, column) * scale;
  }
}

// QR of the orthogonal columns gives u, and fills it up where the rank falls short.
template <typename T>
void DecomposeSvd(const MatrixOf<T>& a, T* values, const MatrixOf<T>& u, const MatrixOf<T>& v) {
  const double scale = Normalize(a);
  Orthogonalize(a, v);
  for (int64_t k = 0; k < a.columns; ++k) values[k] = ColumnNorm(a, k) * scale;
  SortColumns(values, a.columns, [](T value) { return -std::real(value); }, {a, v});
  if (!u.Size()) return;
  DecomposeQr(a, u);
  for (int64_t k = 0; k < a.columns; ++k) {
    for (int64_t row = 0; std::real(a(k, k)) < 0 && row < u.rows; ++row) u(row, k) *= -1;
  }
}

// A shift makes all eigenvalues positive, and so makes them the singular values.
template <typename T>
void DecomposeSelfAdjoint(const MatrixOf<T>& a, T* values, const MatrixOf<T>& vectors) {
  for (int64_t row = 0; row < a.rows; ++row) {
    for (int64_t column = 0; column < row; ++column) a(column, row) = Conjugate(a(row, column));
    a(row, row) = std::real(a(row, row));
  }
  const double scale = Normalize(a), shift = 2 * ColumnNorm(MatrixOf<T>{a.values, a.Size(), 1}, 0);
  for (int64_t k = 0; k < a.rows; ++k) a(k, k) += shift;
  Orthogonalize(a, vectors);
  for (int64_t k = 0; k < a.rows; ++k) values[k] = (ColumnNorm(a, k) - shift) * scale;
  SortColumns(values, a.rows, [](T value) { return std::real(value); }, {vectors});
}

#define GRAPHPRESS_INSTANTIATE(T)                                                             \
  template void DecomposeQr(const MatrixOf<T>&, const MatrixOf<T>&);                          \
  template void DecomposeSvd(const MatrixOf<T>&, T*, const MatrixOf<T>&, const MatrixOf<T>&); \
  template void DecomposeSelfAdjoint(const MatrixOf<T>&, T*, const MatrixOf<T>&);
GRAPHPRESS_INSTANTIATE(double)
GRAPHPRESS_INSTANTIATE(Complex)
#undef GRAPHPRESS_INSTANTIATE

void DecomposeSquare(const ComplexMatrix& a, Complex* values, const ComplexMatrix& vectors) {
  const double scale = Normalize(a);
  Require(scale == scale, "a matrix holds NaN or infinity");
  Triangulate(a, vectors);
  for (int64_t k = 0; k < a.rows; ++k) values[k] = a(k, k) * scale;
  // Each column of the triangle becomes its own eigenvector, which needs only those to its left.
  for (int64_t k = vectors.Size() ? a.rows : 0; k-- > 0;) {
    for (int64_t row = k; row-- > 0;) {
      for (int64_t i = row + 1; i < k; ++i) a(row, k) += a(row, i) * a(i, k);
      const Complex gap = a(k, k) - a(row, row);
      a(row, k) /= abs(gap) < DBL_EPSILON ? DBL_EPSILON : gap;
    }
    for (int64_t row = 0; row < a.rows; ++row) {
      for (int64_t i = 0; i < k; ++i) vectors(row, k) += vectors(row, i) * a(i, k);
    }
    double length = 0;  // Repeated eigenvalues give entries too large to square.
    for (int64_t row = 0; row < a.rows; ++row) length = Hypot(length, abs(vectors(row, k)));
    for (int64_t row = 0; row < a.rows; ++row) vectors(row, k) /= length;
  }
  SortColumns(values, a.rows, [](Complex value) { return abs(value); }, {vectors});
}

}  // namespace graphpress
