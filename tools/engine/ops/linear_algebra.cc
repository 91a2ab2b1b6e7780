// Factorizations of matrices, and what follows from them. They compute in double, or in its
// complex form.

#include <cmath>

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/ops/complex.h"
#include "tools/engine/ops/decompositions.h"

namespace graphpress {
namespace {

int64_t SizeOfSquare(const Shape& shape) {
  Require(shape[CheckAxis(-2, shape)] == shape.back(), "shape ", shape,
          " is not of square matrices");
  return shape.back();
}

template <typename T>
constexpr DataType kWideType =
    std::is_same_v<T, double> ? DataType::kDouble : DataType::kComplex128;

// Calls change(matrix) on a copy of each matrix.
template <typename T>
Value* ChangeEach(const Translation& t, Value* matrices,
                  std::function<void(const MatrixOf<T>&)> change) {
  Value* input = t.Cast(matrices, kWideType<T>);
  return t.Compute(input->tensor, {input},
                   [=](const Inputs& inputs, const Tensor& output, const Workers&) {
                     std::memcpy(output.data, inputs[0]->data, output.Bytes());
                     const int64_t rows = output.shape.end()[-2], columns = output.shape.back();
                     for (int64_t i = 0, size = output.Size(); i < size; i += rows * columns)
                       change({output.As<T>() + i, rows, columns});
                   });
}

// `change` takes real and complex matrices alike.
template <typename Change>
Value* Changed(const Translation& t, Value* matrices, Change change) {
  return IsComplex(matrices) ? ChangeEach<std::complex<double>>(t, matrices, change)
                             : ChangeEach<double>(t, matrices, change);
}

Value* Columns(const Translation& t, Value* matrices, int64_t first, int64_t count) {
  Shape starts(matrices->tensor.shape.size()), sizes(starts.size(), -1);
  starts.back() = first, sizes.back() = count;
  return t.Apply("Slice", {matrices, t.IntList(starts), t.IntList(sizes)});
}

Value* Adjoint(const Translation& t, Value* matrices) {
  Shape order = AxisNumbers(matrices->tensor.shape.size());
  std::swap(order.back(), order.end()[-2]);
  return t.Apply("ConjugateTranspose", {matrices, t.IntList(order)});
}

// Each square matrix with the columns of its right-hand side after its own.
Value* Augmented(const Translation& t, Value* squares, Value* sides) {
  const int64_t size = SizeOfSquare(squares->tensor.shape);
  if (t.node.BoolOr("adjoint", false)) squares = Adjoint(t, squares);
  const Shape &left = squares->tensor.shape, &right = sides->tensor.shape;
  Require(right[CheckAxis(-2, right)] == size, "shapes ", left, " and ", right,
          " are not of one system");
  const Shape batch =
      Broadcast(Axes(left, 0, left.size() - 2), Axes(right, 0, right.size() - 2)).shape();
  return t.Apply("ConcatV2", {t.Broadcasted(squares, Concatenated(batch, {size, size})),
                              t.Broadcasted(sides, Concatenated(batch, {size, right.back()})),
                              t.IntList({-1})});
}

// Gaussian elimination with row exchanges. It leaves L and U in the square part, and subtracts
// rows only in the columns before `end`. Returns the sign of the exchanges.
template <typename T>
double Eliminate(const MatrixOf<T>& m, int64_t end) {
  double sign = 1;
  for (int64_t k = 0; k < m.rows; ++k) {
    int64_t pivot = k;
    for (int64_t row = k; row < m.rows; ++row)
      pivot = std::abs(m(row, k)) > std::abs(m(pivot, k)) ? row : pivot;
    if (pivot != k) std::swap_ranges(&m(k, 0), &m(k, 0) + m.columns, &m(pivot, 0)), sign = -sign;
    for (int64_t row = k + 1; row < m.rows && m(k, k) != 0.; ++row) {
      const T factor = m(row, k) /= m(k, k);
      for (int64_t column = k + 1; column < end; ++column) m(row, column) -= factor * m(k, column);
    }
  }
  return sign;
}

template <typename T>
void RequireInvertible(const MatrixOf<T>& m) {
  for (int64_t k = 0; k < m.rows; ++k) Require(m(k, k) != 0., "a matrix is not invertible");
}

template <typename T>
void Substitute(const MatrixOf<T>& m, bool is_lower) {
  for (int64_t done = 0; done < m.rows; ++done) {
    const int64_t row = is_lower ? done : m.rows - 1 - done, first = is_lower ? 0 : row + 1;
    for (int64_t column = m.rows; column < m.columns; ++column) {
      for (int64_t k = first; k < first + done; ++k) m(row, column) -= m(row, k) * m(k, column);
      m(row, column) /= m(row, row);
    }
  }
}

template <typename Change>
Values Solved(const Translation& t, Value* sides, Change solve) {
  Value* solved = Changed(t, Augmented(t, t[0], sides), solve);
  return {t.Cast(Columns(t, solved, t.ShapeOf(0).back(), -1), t.TypeOf(0))};
}

Values SolveFor(const Translation& t, Value* sides) {
  return Solved(t, sides, [](const auto& m) {
    Eliminate(m, m.columns);
    RequireInvertible(m);
    Substitute(m, false);
  });
}

Values Invert(const Translation& t) {
  const int64_t size = SizeOfSquare(t.ShapeOf(0));
  Value *ones = t.Broadcasted(t.Scalar(t.TypeOf(0), 1), {size, size}), *zero = t.IntList({0});
  return SolveFor(t, t.Apply("MatrixBandPart", {ones, zero, zero}));
}

Values SolveTriangular(const Translation& t) {
  const bool is_lower = t.node.BoolOr("lower", true) != t.node.BoolOr("adjoint", false);
  return Solved(t, t[1], [=](const auto& m) { Substitute(m, is_lower); });
}

// It leaves the sign and the logarithm in each matrix's first row, which gets room for them.
Values Determinant(const Translation& t) {
  const int64_t size = SizeOfSquare(t.ShapeOf(0));
  const Shape batch = Axes(t.ShapeOf(0), 0, t.ShapeOf(0).size() - 2);
  Value* padded = t.Padded(t[0], Concatenated(Shape(2 * batch.size()), {0, 1, 0, 2}));
  Value* found = Changed(t, padded, [=](auto m) {
    m.rows = size;
    std::decay_t<decltype(*m.values)> sign = Eliminate(m, size);
    double log = 0;
    for (int64_t k = 0; k < size; ++k) {
      const double length = std::abs(m(k, k));
      sign *= length ? m(k, k) / length : 0, log += std::log(length);
    }
    m(0, 0) = sign, m(0, 1) = log;
  });
  const auto part = [&](int64_t index) {
    return t.Picked(found, {{ElementCount(batch), (size + 1) * (size + 2), index}}, batch);
  };
  if (t.op.output_names) return {t.Cast(part(0), t.TypeOf(0)), t.Cast(part(1), t.TypeOf(0))};
  return {t.Cast(t.Apply("Mul", {part(0), t.Apply("Exp", {part(1)})}), t.TypeOf(0))};
}

// A column of the rows' numbers follows their exchanges.
Values Lu(const Translation& t) {
  const int64_t size = SizeOfSquare(t.ShapeOf(0));
  Value* numbers = t.Cast(t.Counting(size), t.TypeOf(0));
  Value* both = Changed(t, Augmented(t, t[0], t.Reshaped(numbers, {size, 1})), [](const auto& m) {
    Eliminate(m, m.rows);
    RequireInvertible(m);
  });
  Value* order =
      t.Reshaped(Columns(t, both, size, 1), Axes(t.ShapeOf(0), 0, t.ShapeOf(0).size() - 1));
  return {t.Cast(Columns(t, both, 0, size), t.TypeOf(0)),
          t.Cast(order, t.node.TypeOr("output_idx_type", DataType::kInt32))};
}

// As in TensorFlow, a matrix that is not positive definite gives NaN.
Values Cholesky(const Translation& t) {
  SizeOfSquare(t.ShapeOf(0));
  const auto factor = [](const auto& m) {
    bool is_definite = true;
    for (int64_t row = 0; row < m.rows; ++row) {
      for (int64_t column = 0; column <= row; ++column) {
        auto rest = m(row, column);
        for (int64_t k = 0; k < column; ++k) rest -= m(row, k) * Conjugate(m(column, k));
        m(row, column) = column < row ? rest / m(column, column) : std::sqrt(std::real(rest));
      }
      is_definite &= std::real(m(row, row)) > 0;
      std::fill(&m(row, row) + 1, &m(row, 0) + m.columns, 0);
    }
    for (int64_t row = 0; !is_definite && row < m.rows; ++row)
      std::fill_n(&m(row, 0), row + 1, NAN);
  };
  return {t.Cast(Changed(t, t[0], factor), t.TypeOf(0))};
}

// Calls decompose(parts) for each matrix, in the type `wide`. The first part starts as a copy of
// the matrix, and the others have the given shapes.
using Parts = std::vector<void*>;
Values Decomposed(const Translation& t, Value* matrices, DataType wide, DataType result_type,
                  std::vector<Shape> shapes, std::function<void(const Parts&)> decompose) {
  const Shape& whole = matrices->tensor.shape;
  const Shape batch = Axes(whole, 0, CheckAxis(-2, whole));
  shapes.insert(shapes.begin(), Axes(whole, batch.size()));
  Shape starts = {0};
  for (const Shape& shape : shapes) starts.push_back(starts.back() + ElementCount(shape));
  const int64_t count = ElementCount(batch), bytes = ElementBytes(wide);
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers&) {
    for (int64_t i = 0; i < count; ++i) {
      Parts parts;
      for (const int64_t start : starts)
        parts.push_back(output.As<char>() + (i * starts.back() + start) * bytes);
      std::copy_n(inputs[0]->As<char>() + i * starts[1] * bytes, starts[1] * bytes,
                  static_cast<char*>(parts[0]));
      decompose(parts);
    }
  };
  Value* all = t.Compute({wide, {count, starts.back()}}, {t.Cast(matrices, wide)}, work);
  Values results;
  for (size_t i = 0; i < shapes.size(); ++i) {
    Value* part = Columns(t, all, starts[i], starts[i + 1] - starts[i]);
    results.push_back(t.Cast(t.Reshaped(part, Concatenated(batch, shapes[i])), result_type));
  }
  return results;
}

template <typename T>
MatrixOf<T> At(void* part, int64_t rows, int64_t columns) {
  return {static_cast<T*>(part), rows, columns};
}

template <typename T>
Values Qr(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const int64_t rows = shape[CheckAxis(-2, shape)], columns = shape.back();
  const int64_t kept = t.node.BoolOr("full_matrices", false) ? rows : std::min(rows, columns);
  const Values parts =
      Decomposed(t, t[0], kWideType<T>, t.TypeOf(0), {{rows, kept}}, [=](const Parts& parts) {
        DecomposeQr(At<T>(parts[0], rows, columns), At<T>(parts[1], rows, kept));
      });
  Shape sizes = shape;
  sizes.end()[-2] = kept;
  return {parts[1], t.Apply("Slice", {parts[0], t.IntList(Shape(sizes.size())), t.IntList(sizes)})};
}

// Where vectors are not wanted, TensorFlow gives a tensor that stands for nothing.
Value* Nothing(const Translation& t, DataType type) { return t.builder.NewConstant(type, {0}); }

template <typename T>
Values Svd(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const bool is_wide = shape[CheckAxis(-2, shape)] < shape.back();
  Value* tall = is_wide ? Adjoint(t, t[0]) : t[0];
  const int64_t rows = tall->tensor.shape.end()[-2], columns = tall->tensor.shape.back();
  const bool has_vectors = t.node.BoolOr("compute_uv", true);
  const int64_t kept = !has_vectors ? 0 : t.node.BoolOr("full_matrices", false) ? rows : columns;
  const int64_t v_rows = has_vectors ? columns : 0;
  const Values parts =
      Decomposed(t, tall, kWideType<T>, t.TypeOf(0), {{columns}, {rows, kept}, {v_rows, columns}},
                 [=](const Parts& parts) {
                   DecomposeSvd(At<T>(parts[0], rows, columns), static_cast<T*>(parts[1]),
                                At<T>(parts[2], rows, kept), At<T>(parts[3], v_rows, columns));
                 });
  if (!has_vectors) return {parts[1], Nothing(t, t.TypeOf(0)), Nothing(t, t.TypeOf(0))};
  return {parts[1], parts[2 + is_wide], parts[3 - is_wide]};
}

template <typename T, void (*kDecompose)(const MatrixOf<T>&, T*, const MatrixOf<T>&)>
Values Eigenvalues(const Translation& t) {
  const int64_t size = SizeOfSquare(t.ShapeOf(0));
  const bool has_vectors = t.node.BoolOr("compute_v", true);
  const int64_t rows = has_vectors ? size : 0;
  const DataType type = t.node.TypeOr("Tout", t.TypeOf(0));
  const Values parts =
      Decomposed(t, t[0], kWideType<T>, type, {{size}, {rows, size}}, [=](const Parts& parts) {
        kDecompose(At<T>(parts[0], size, size), static_cast<T*>(parts[1]),
                   At<T>(parts[2], rows, size));
      });
  return {parts[1], has_vectors ? parts[2] : Nothing(t, type)};
}

template <typename T>
Values SelfAdjointEigenvalues(const Translation& t) {
  return Eigenvalues<T, DecomposeSelfAdjoint<T>>(t);
}

template <Op::Translate kOnReals, Op::Translate kOnComplexes>
Values ByType(const Translation& t) {
  return IsComplex(t[0]) ? kOnComplexes(t) : kOnReals(t);
}

Values Cross(const Translation& t) {
  Require(t.ShapeOf(0) == t.ShapeOf(1) && t.ShapeOf(0)[CheckAxis(-1, t.ShapeOf(0))] == 3,
          "it needs vectors of 3 values, of one shape");
  const auto product = [&](int a_shift, int b_shift) {
    const auto rolled = [&](Value* value, int shift) {
      return t.Apply("Roll", {value, t.IntList({shift}), t.IntList({-1})});
    };
    return t.Apply("Mul", {rolled(t[0], a_shift), rolled(t[1], b_shift)});
  };
  return {t.Apply("Sub", {product(-1, -2), product(-2, -1)})};
}

}  // namespace

Ops LinearAlgebraOps() {
  using Complex = std::complex<double>;
  Ops ops = {
      Op("Cholesky", Cholesky),
      Op("Eig", Eigenvalues<Complex, DecomposeSquare>).Giving("e v"),
      Op("LogMatrixDeterminant", Determinant).Giving("sign log_abs_determinant"),
      Op("Lu", Lu).Giving("lu p"),
      Op("MatrixDeterminant", Determinant),
      Op("MatrixInverse", Invert),
      Op("MatrixSolve", [](const Translation& t) { return SolveFor(t, t[1]); }),
      Op("MatrixTriangularSolve", SolveTriangular),
      Op("Qr", ByType<Qr<double>, Qr<Complex>>).Giving("q r"),
      Op("SelfAdjointEigV2",
         ByType<SelfAdjointEigenvalues<double>, SelfAdjointEigenvalues<Complex>>)
          .Giving("e v"),
      Op("Svd", ByType<Svd<double>, Svd<Complex>>).Giving("s u v"),
  };
  for (Op& op : ops) op.On(kReals | kComplexes);
  ops.push_back(Op("Cross", Cross).On(kNumbers));
  return ops;
}

}  // namespace graphpress
