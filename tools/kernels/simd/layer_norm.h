// Normalizes rows of floats. Each step is a long chain of instructions, so four rows take it side
// by side. On every path, a row's sum runs in the same sixteen lanes, and so has the same bits.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_LAYER_NORM_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_LAYER_NORM_H_

#include "tools/kernels/simd/float_epilogue.h"

namespace graphpress {
namespace {

template <typename Wide>
class SimdLayerNorm {
 public:
  static void Run(const float* input, const float* gamma, const float* beta, float epsilon,
                  bool centers, int rows, int count, float* output) {
    // Short rows go through each step in several groups, whose chains then overlap.
    const int at_once = count <= kLongestShortRow ? kMostGroups * kRows : kRows;
    for (int some; rows > 0; rows -= some) {
      some = Least(rows, at_once);
      const int groups = (some - 1) / kRows + 1;
      Four means[kMostGroups], factors[kMostGroups];
      for (int i = 0; i < groups; ++i) {
        means[i] = centers ? Sums<false>(input, i, some, count, Four{}) / float(count) : Four{};
      }
      for (int i = 0; i < groups; ++i) {
        factors[i] = Sums<true>(input, i, some, count, means[i]) / float(count) + epsilon;
      }
      for (int i = 0; i < groups; ++i) factors[i] = 1 / SquareRoots(factors[i]);
      for (int row = 0; row < some; ++row, input += count, output += count) {
        Write(input, means[row / kRows][row % kRows], factors[row / kRows][row % kRows], gamma,
              beta, count, output);
      }
    }
  }

 private:
  using Four = float __attribute__((vector_size(16)));
  static constexpr int kLanes = sizeof(Wide) / sizeof(float), kRows = 4, kSumLanes = 16;
  static constexpr int kVectors = kSumLanes / kLanes, kMostGroups = 4, kLongestShortRow = 256;

  static GRAPHPRESS_INLINE Four SquareRoots(Four x) {
#ifdef __FMA__
    return _mm_sqrt_ps(x);
#else
    return Four{__builtin_sqrtf(x[0]), __builtin_sqrtf(x[1]), __builtin_sqrtf(x[2]),
                __builtin_sqrtf(x[3])};
#endif
  }

  // Adds lanes that are eight apart, and then those that are four apart.
  static GRAPHPRESS_INLINE Four Folded(const Wide* sums) {
    if constexpr (kVectors == 4) {
      return (sums[0] + sums[2]) + (sums[1] + sums[3]);
    } else {
      const Wide last = sums[kVectors - 1];
      constexpr int kUpper = kLanes - 8;
      const auto eight =
          __builtin_shufflevector(*sums, *sums, 0, 1, 2, 3, 4, 5, 6, 7) +
          __builtin_shufflevector(last, last, kUpper, kUpper + 1, kUpper + 2, kUpper + 3,
                                  kUpper + 4, kUpper + 5, kUpper + 6, kUpper + 7);
      return __builtin_shufflevector(eight, eight, 0, 1, 2, 3) +
             __builtin_shufflevector(eight, eight, 4, 5, 6, 7);
    }
  }

  static GRAPHPRESS_INLINE Four PairSums(Four a, Four b) {
    return __builtin_shufflevector(a, b, 0, 2, 4, 6) + __builtin_shufflevector(a, b, 1, 3, 5, 7);
  }

  // For one group of the rows: of their values, or of their squared distances from their means.
  template <bool kSquares>
  static GRAPHPRESS_INLINE Four Sums(const float* input, int group, int rows, ptrdiff_t count,
                                     Four means) {
    const float* from[kRows];  // The last row stands in for any that are missing.
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) from[i] = input + Least(group * kRows + i, rows - 1) * count;
    const auto term = [](auto values, auto mean) GRAPHPRESS_INLINE_LAMBDA {
      return kSquares ? (values - mean) * (values - mean) : values;
    };
    const auto terms = [&](ptrdiff_t at, int i) GRAPHPRESS_INLINE_LAMBDA {
      return term(LoadFloats<Wide>(from[i / kVectors] + at + i % kVectors * kLanes),
                  Filled<Wide>(means[i / kVectors]));
    };
    Four result = {};
    ptrdiff_t at = 0;
    if (count >= kSumLanes) {
      Wide sums[kRows * kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) sums[i] = terms(0, i);
      for (at = kSumLanes; at + kSumLanes <= count; at += kSumLanes) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) sums[i] += terms(at, i);
      }
      result = PairSums(PairSums(Folded(sums), Folded(sums + kVectors)),
                        PairSums(Folded(sums + 2 * kVectors), Folded(sums + 3 * kVectors)));
    }
    for (; at < count; ++at) {
      result += term(Four{from[0][at], from[1][at], from[2][at], from[3][at]}, means);
    }
    return result;
  }

  static GRAPHPRESS_INLINE void Write(const float* input, float mean, float factor,
                                      const float* gamma, const float* beta, ptrdiff_t count,
                                      float* output) {
    const auto write = [=](ptrdiff_t at, auto type) GRAPHPRESS_INLINE_LAMBDA {
      using T = decltype(type);
      const T result = Fused((LoadFloats<T>(input + at) - mean) * factor, LoadFloats<T>(gamma + at),
                             LoadFloats<T>(beta + at));
      memcpy(output + at, &result, sizeof result);
    };
    ptrdiff_t at = 0;
    for (; at + 2 * kLanes <= count; at += 2 * kLanes)
      write(at, Wide()), write(at + kLanes, Wide());
    if (at + kLanes <= count) write(at, Wide()), at += kLanes;
    for (; at < count; ++at) write(at, 0.0f);
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_LAYER_NORM_H_
