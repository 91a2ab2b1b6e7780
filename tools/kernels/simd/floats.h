// The float kernels of a transformer, on the compiler's own vectors.
//
// Every path, the reference too, compiles these with its vector size. The bits never differ,
// because a sum along a row always runs in the same eight lanes.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOATS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOATS_H_

#include "tools/kernels/simd/float_depthwise.h"
#include "tools/kernels/simd/float_gemm.h"
#include "tools/kernels/simd/float_windows.h"
#include "tools/kernels/simd/layer_norm.h"
#include "tools/kernels/simd/reductions.h"
#include "tools/kernels/simd/row_sums.h"

namespace graphpress {
namespace {

using Eight = float __attribute__((vector_size(32)));

template <typename Wide>
class SimdFloats {
 public:
  static constexpr FloatKernels Table(decltype(FloatKernels::depthwise) depthwise) {
    using Product = FloatProduct<Wide>;
    using Windows = FloatWindows<Wide>;
    return {kPanelColumns,
            Gemm<>,
            Calculate,
            Softmax,
            SimdLayerNorm<Wide>::Run,
            ApplyFunction,
            depthwise,
            RowSums<Wide>::Run,
            SumDeviations,
            FloatReductions<Wide>::ExtremesOfColumns,
            FloatReductions<Wide>::ReduceRows,
            Blend,
            {Product::kTileRows, kLanes, Product::kTileVectors * kLanes, Product::template Run<>,
             Windows::Depthwise, Windows::MaxPool, Windows::SumPool}};
  }

 private:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float), kPanelColumns = 2 * kLanes;
  static constexpr int kLongestShortRow = 31;  // Reduce takes 16 at most once.
  static constexpr auto kLarger = [](auto a, auto b) { return a > b ? a : b; };

  template <typename T>
  static GRAPHPRESS_INLINE void Store(float* to, T values) {
    memcpy(to, &values, sizeof values);
  }

  // Writes value_at(i, T()) for each i, where T is a vector or, at the end, one float.
  template <typename ValueAt>
  static GRAPHPRESS_INLINE void Map(int count, float* output, ValueAt value_at) {
    int i = 0;
    for (; i + 2 * kLanes <= count; i += 2 * kLanes) {
      const Wide first = value_at(i, Wide()), second = value_at(i + kLanes, Wide());
      Store(output + i, first), Store(output + i + kLanes, second);
    }
    if (i + kLanes <= count) Store(output + i, value_at(i, Wide())), i += kLanes;
    for (; i < count; ++i) output[i] = value_at(i, 0.0f);
  }

  // Reduces all value_at(i, T()) with `join`. `start` must be the identity of `join`.
  template <typename ValueAt, typename Join>
  static GRAPHPRESS_INLINE float Reduce(int count, float start, ValueAt value_at, Join join) {
    int i = 0;
    float result = start;
    if (count >= 16) {
      Eight even = value_at(0, Eight()), odd = value_at(8, Eight());
      for (i = 16; i + 16 <= count; i += 16) {
        even = join(even, value_at(i, Eight())), odd = join(odd, value_at(i + 8, Eight()));
      }
      const Eight v = join(even, odd);
      result =
          join(join(join(v[0], v[4]), join(v[1], v[5])), join(join(v[2], v[6]), join(v[3], v[7])));
    }
    for (; i < count; ++i) result = join(result, value_at(i, 0.0f));
    return result;
  }
  template <typename ValueAt>
  static GRAPHPRESS_INLINE float Sum(int count, ValueAt value_at) {
    return Reduce(count, 0, value_at, [](auto a, auto b) { return a + b; });
  }
  static GRAPHPRESS_INLINE auto Reader(const float* input) {
    return [input](int i, auto type) { return LoadFloats<decltype(type)>(input + i); };
  }

  template <int kRows>
  static GRAPHPRESS_INLINE void GemmTile(const FloatGemmTask& task, int row, int column) {
    const ptrdiff_t row_stride = task.a_row_stride, depth_stride = task.a_depth_stride;
    const ptrdiff_t b_stride = task.b_stride;
    const float *a = task.a + row * row_stride, *b = task.b + column;
    Wide sums[kRows][2] = {};
    for (int left = task.depth; left > 0; --left, a += depth_stride, b += b_stride) {
      const Wide first = LoadFloats<Wide>(b), second = LoadFloats<Wide>(b + kLanes);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        const Wide factor = Filled<Wide>(a[i * row_stride]);
        sums[i][0] = Fused(factor, first, sums[i][0]);
        sums[i][1] = Fused(factor, second, sums[i][1]);
      }
    }
    const float scale = task.scale;
    const ptrdiff_t output_stride = task.output_stride;
    const int columns = task.columns - column;
    float* to = task.output + row * output_stride + column;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows; ++i, to += output_stride) {
      const Wide first = sums[i][0] * scale, second = sums[i][1] * scale;
      if (columns >= kPanelColumns) {
        Store(to, first), Store(to + kLanes, second);
      } else {
        const Wide both[2] = {first, second};
        CopyUpTo<sizeof both>(to, both, columns * sizeof(float));
      }
    }
  }

  template <int kRows = kLanes < 16 ? 6 : 8>
  static void Gemm(const FloatGemmTask& task) {
    const ptrdiff_t row_stride = task.a_row_stride;
    int row = 0;
    for (; row + kRows <= task.rows; row += kRows) {
      for (int column = 0; column < task.columns; column += kPanelColumns) {
        GemmTile<kRows>(task, row, column);
      }
    }
    if constexpr (kRows > 1) {
      if (row == task.rows) return;
      FloatGemmTask rest = task;
      rest.a += row * row_stride, rest.output += row * task.output_stride, rest.rows -= row;
      Gemm<kRows / 3 + (kRows < 3)>(rest);
    }
  }

  template <typename Operation>
  static GRAPHPRESS_INLINE void Apply(FloatOperand a, FloatOperand b, int count, float* output,
                                      Operation operation) {
    const auto repeater = [](float value) {
      return [value](int, auto type) { return Filled<decltype(type)>(value); };
    };
    const auto run = [&](auto left, auto right) {
      Map(count, output,
          [&](int i, auto type) { return operation(left(i, type), right(i, type)); });
    };
    if (a.repeats) return run(repeater(*a.values), Reader(b.values));
    if (b.repeats) return run(Reader(a.values), repeater(*b.values));
    run(Reader(a.values), Reader(b.values));
  }

  static void Calculate(Arithmetic operation, FloatOperand a, FloatOperand b, int count,
                        float* output) {
    switch (operation) {
      case Arithmetic::kAdd:
        return Apply(a, b, count, output, [](auto x, auto y) { return x + y; });
      case Arithmetic::kSubtract:
        return Apply(a, b, count, output, [](auto x, auto y) { return x - y; });
      case Arithmetic::kMultiply:
        return Apply(a, b, count, output, [](auto x, auto y) { return x * y; });
      case Arithmetic::kDivide:
        return Apply(a, b, count, output, [](auto x, auto y) { return x / y; });
    }
  }

  // A pixel's last vector may reach into the next pixel, which overwrites that part.
  static void Blend(const BlendTask& given) {
    const BlendTask task = given;  // A copy, which the stores cannot alias.
    float* output = task.output;
    for (int x = 0; x < task.pixels; ++x, output += task.channels) {
      const ptrdiff_t first = task.columns[x].first * task.channels,
                      second = task.columns[x].second * task.channels;
      const float right = task.columns[x].share_of_second, left = 1 - right;
      const auto across = [=](const float* row, float weight) GRAPHPRESS_INLINE_LAMBDA {
        return LoadFloats<Wide>(row + first) * (weight * left) +
               LoadFloats<Wide>(row + second) * (weight * right);
      };
      for (int i = 0; i < task.channels; i += kLanes) {
        Store(output + i, across(task.upper + i, task.upper_weight) +
                              across(task.lower + i, task.lower_weight));
      }
    }
  }

  static void SumDeviations(const float* input, int rows, int count, float* sums, float* squares) {
    constexpr int kAtOnce = 8;
    memset(sums, 0, count * sizeof(float)), memset(squares, 0, count * sizeof(float));
    for (int first = 1; first < rows; first += kAtOnce) {
      const int end = Least(first + kAtOnce, rows);
      Map(count, sums, [=](int i, auto type) GRAPHPRESS_INLINE_LAMBDA {
        auto sum = Reader(sums)(i, type), square = Reader(squares)(i, type);
        const auto center = Reader(input)(i, type);
        for (ptrdiff_t row = first; row < end; ++row) {
          const auto deviation = Reader(input + row * count)(i, type) - center;
          sum += deviation, square += deviation * deviation;
        }
        Store(squares + i, square);
        return sum;
      });
    }
  }

  // Within 3e-6: formula 7.1.26 of Abramowitz and Stegun.
  template <typename T>
  static GRAPHPRESS_INLINE T Erfc(T x) {
    const T t = 1.0f / Fused(x < T{} ? -x : x, 0.3275911f, 1.0f);
    const T upper = Fused(Fused(t, 1.061405429f, -1.453152027f), t, 1.421413741f);
    const T tail = Fused(Fused(upper, t, -0.284496736f), t, 0.254829592f) * t *
                   TwoToThe(AtLeast(x * x * -kLog2OfE, -kLargestExponent));
    return x < T{} ? 2.0f - tail : tail;
  }

  // Near zero the difference would lose its digits, and a series keeps them.
  template <typename T>
  static GRAPHPRESS_INLINE T Erf(T x) {
    const T square = x * x;
    const T series = Fused(Fused(square, 0.112837917f, -0.376126389f), square, 1.128379167f) * x;
    return square < Filled<T>(0.04f) ? series : 1.0f - Erfc(x);
  }

  static void ApplyFunction(Function function, const float* input, int count, float* output) {
    const auto run = [&](auto change) {
      Map(count, output, [&](int i, auto type) { return change(Reader(input)(i, type)); });
    };
    switch (function) {
      case Function::kSigmoid:
        return run([](auto x) { return CurveAt<Curve::kSigmoid>(x, x); });
      case Function::kSwish:  // With the bits of a sigmoid and a product.
        return run([](auto x) { return x * CurveAt<Curve::kSigmoid>(x, x); });
      case Function::kTanh:
        return run([](auto x) { return CurveAt<Curve::kTanh>(x, x); });
      case Function::kErf:
        return run([](auto x) { return Erf(x); });
      case Function::kErfc:
        return run([](auto x) { return Erfc(x); });
    }
  }

  template <typename T>
  static GRAPHPRESS_INLINE T ExponentialBelow(T value, T largest) {
    const T exponent = (value - largest) * kLog2OfE;
    return exponent < Filled<T>(-kLargestExponent) ? T{}
                                                   : TwoToThe(AtLeast(exponent, -kLargestExponent));
  }

  static void Softmax(const float* input, int rows, int count, float* output) {
    const int rows_per_lane[] = {0 < count && count < kLanes ? kLanes / count : 1, 1};
    for (const int per_lane : rows_per_lane) {
      const int at_once = per_lane * kLanes;
      for (; count <= kLongestShortRow && (rows - at_once) * count >= kLanes; rows -= at_once) {
        SoftmaxOfShortRows(input, count, per_lane * count, output);
        input += at_once * count, output += at_once * count;
      }
    }
    for (; rows > 0; --rows, input += count, output += count) {
      const float largest = Reduce(count, input[0], Reader(input), kLarger);
      Map(count, output, [=](int i, auto type) {
        return ExponentialBelow(Reader(input)(i, type), Filled<decltype(type)>(largest));
      });
      const float factor = 1 / Sum(count, Reader(output));
      Map(count, output, [=](int i, auto type) { return Reader(output)(i, type) * factor; });
    }
  }

  // Like Reduce, and in its order, for a row in each lane.
  template <typename Join>
  static GRAPHPRESS_INLINE Wide ReduceColumns(const Wide* columns, int count, Wide result,
                                              Join join) {
    if (count >= 16) {
      const auto v = [&](int i)
                         GRAPHPRESS_INLINE_LAMBDA { return join(columns[i], columns[i + 8]); };
      result =
          join(join(join(v(0), v(4)), join(v(1), v(5))), join(join(v(2), v(6)), join(v(3), v(7))));
    }
    for (int i = count / 16 * 16; i < count; ++i) result = join(result, columns[i]);
    return result;
  }

  // The classes of a pixel would fill few lanes, so each lane takes `width` values: one row, or a
  // few. It overreads a vector.
  static GRAPHPRESS_NOINLINE void SoftmaxOfShortRows(const float* input, int count, int width,
                                                     float* output) {
    Wide columns[kLongestShortRow + 1], rows[kLanes];
    Square<Wide>::Turn(input, width, kLanes, kLanes, columns, 1);
    for (int i = kLanes; i < width; i += kLanes) {
      Square<Wide>::Turn(input + i, width, kLanes, kLanes, columns + i, 1);
    }
    for (Wide* row = columns; row != columns + width; row += count) {
      const Wide largest = ReduceColumns(row, count, row[0], kLarger);
      for (int i = 0; i < count; ++i) row[i] = ExponentialBelow(row[i], largest);
      const Wide factor =
          1 / ReduceColumns(row, count, Wide{}, [](Wide a, Wide b) { return a + b; });
      for (int i = 0; i < count; ++i) row[i] *= factor;
    }
    // The last columns come first, since they spill into the next lane's.
    float results[(kLongestShortRow + 1) * kLanes];
    for (int i = (width - 1) / kLanes * kLanes; i >= 0; i -= kLanes) {
      Square<Wide>::Turn(reinterpret_cast<const float*>(columns + i), kLanes, kLanes, kLanes, rows,
                         1);
      for (int lane = 0; lane < kLanes; ++lane) Store(results + lane * width + i, rows[lane]);
    }
    memcpy(output, results, kLanes * width * sizeof(float));
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_FLOATS_H_
