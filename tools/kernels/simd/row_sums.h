// Adds up rows of floats. Every path adds them in order, and so gives the same bits.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_ROW_SUMS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_ROW_SUMS_H_

#include "tools/kernels/simd/turning.h"

namespace graphpress {
namespace {

template <typename Wide>
class RowSums {
 public:
  static GRAPHPRESS_NOINLINE void Run(const float* input, int rows, int count, float* output) {
    if constexpr (kLanes == 16) {
      if (count >= kLanes) return SumColumns<8>(input, rows, count, 0, output);
    }
    // A few rows at a time, so that memory is read nearly in order.
    constexpr int kAtOnce = 4;
    memset(output, 0, count * sizeof(float));
    for (; rows >= kAtOnce; rows -= kAtOnce, input += ptrdiff_t{kAtOnce} * count) {
      AddRows<kAtOnce>(input, count, output);
    }
    for (; rows > 0; --rows, input += count) AddRows<1>(input, count, output);
  }

 private:
  static constexpr int kLanes = sizeof(Wide) / sizeof(float);

  template <int kRows>
  static GRAPHPRESS_INLINE void AddRows(const float* input, ptrdiff_t count, float* output) {
    const auto add = [=](ptrdiff_t at, auto sum) GRAPHPRESS_INLINE_LAMBDA {
      memcpy(&sum, output + at, sizeof sum);
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        sum += LoadFloats<decltype(sum)>(input + row * count + at);
      }
      memcpy(output + at, &sum, sizeof sum);
    };
    ptrdiff_t at = 0;
    for (; at + kLanes <= count; at += kLanes) add(at, Wide());
    for (; at < count; ++at) add(at, 0.0f);
  }

  // For vectors that are whole cache lines. The last may overlap the one before it.
  template <int kVectors>
  static void SumColumns(const float* input, int rows, ptrdiff_t count, int first, float* output) {
    for (; count - first > (kVectors - 1) * kLanes; first += kVectors * kLanes) {
      const int last = Least(first + (kVectors - 1) * kLanes, count - kLanes);
      const auto place = [=](int i) { return i + 1 < kVectors ? first + i * kLanes : last; };
      Wide sums[kVectors] = {};
      for (const float *row = input, *end = input + rows * count; row != end; row += count) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) sums[i] += LoadFloats<Wide>(row + place(i));
      }
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) memcpy(output + place(i), &sums[i], sizeof(Wide));
    }
    if constexpr (kVectors > 1) SumColumns<kVectors - 1>(input, rows, count, first, output);
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_ROW_SUMS_H_
