// A convolution whose groups have 4, 8 or 16 inputs, and as many outputs.
//
// As matrix products, such groups would spend more time gathering windows than multiplying. Here
// each lane keeps its own step of the input, and sum j of lane l is that of output 4 l + j. In a
// group of several steps, the lanes take turns with each other's.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_NARROW_GROUPS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_NARROW_GROUPS_H_

#include <utility>

#include "tools/kernels/simd/epilogue.h"

namespace graphpress {

template <typename Isa>
class NarrowGroups {
 public:
  static void Run(const DepthwiseTask& __restrict task) {
    const auto sum_column = task.group_steps == 1   ? SumColumn<1>
                            : task.group_steps == 2 ? SumColumn<2>
                                                    : SumColumn<4>;
    Int sums[kMaxDepthwiseRows * 4];
    const uint8_t* input = task.input;
    for (int x = 0, channel = 0; x < task.row_length; x += kWidth) {
      sum_column(task, input, channel, sums);
      EpilogueWriter<Isa, 4>::Run(
          sums, task.row_count, task.epilogue,
          {channel, Least(task.row_length - x, kWidth), x, task.output_stride});
      channel = (channel + kWidth) % task.channels;
      input += kWidth + (channel ? 0 : task.pixel_gap);
    }
  }

 private:
  using Int = typename Isa::Int;
  using Dwords = typename Isa::Dwords;
  static constexpr int kWidth = sizeof(Int), kLanes = kWidth / 4;
  // With AVX-512, a tall tile has the registers to share each load of weights.
  static constexpr int kShortRows = 2, kTallRows = kWidth == 64 ? 4 : kShortRows;
  using EachLane = std::make_integer_sequence<int, kLanes>;
  static_assert(kMaxDepthwiseRows % kTallRows == 0);

  // Lane l takes the step of lane l ^ kMask.
  template <int kMask, int... kLane>
  static GRAPHPRESS_INLINE Int Swapped(Int steps, std::integer_sequence<int, kLane...>) {
    return Int(__builtin_shufflevector(Dwords(steps), Dwords(steps), (kLane ^ kMask)...));
  }

  template <int kHalf, int... kLane>
  static GRAPHPRESS_INLINE Int Zipped(Int a, Int b, std::integer_sequence<int, kLane...>) {
    return Int(__builtin_shufflevector(Dwords(a), Dwords(b),
                                       (kHalf * kLanes / 2 + kLane / 2 + kLane % 2 * kLanes)...));
  }

  // Done twice, it puts four vectors of sums in the order of their outputs.
  static GRAPHPRESS_INLINE void Interleave(Int* sums) {
    const Int a = sums[0], b = sums[1], c = sums[2], d = sums[3];
    sums[0] = Zipped<0>(a, c, EachLane()), sums[1] = Zipped<1>(a, c, EachLane());
    sums[2] = Zipped<0>(b, d, EachLane()), sums[3] = Zipped<1>(b, d, EachLane());
  }

  template <int kSteps, int kRows, int kTurn = 0>
  static GRAPHPRESS_INLINE void AddTap(const Int* inputs, const int32_t*& weights, ptrdiff_t pitch,
                                       Int* sums) {
    constexpr bool kHolds = kTallRows > kShortRows;
    Int held[4];
    if constexpr (kHolds) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) Isa::Pin(held[i] = Isa::Load(weights + i * pitch));
    }
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Isa::ByteProduct::template AddRow<4>(sums + 4 * row, Swapped<kTurn>(inputs[row], EachLane()),
                                           [&](int i) GRAPHPRESS_INLINE_LAMBDA {
                                             return kHolds ? held[i]
                                                           : Isa::Load(weights + i * pitch);
                                           });
    }
    weights += 4 * pitch;
    if constexpr (kTurn + 1 < kSteps)
      AddTap<kSteps, kRows, kTurn + 1>(inputs, weights, pitch, sums);
  }

  template <int kSteps>
  static void SumColumn(const DepthwiseTask& task, const uint8_t* input, int channel, Int* sums) {
    int row = 0;
    for (; task.row_count - row > kShortRows; row += kTallRows)
      SumTile<kSteps, kTallRows>(task, input, channel, row, sums + 4 * row);
    if (row < task.row_count)
      SumTile<kSteps, kShortRows>(task, input, channel, row, sums + 4 * row);
  }

  // A tile that passes the last row repeats it.
  template <int kSteps, int kRows>
  static GRAPHPRESS_NOINLINE void SumTile(const DepthwiseTask& task, const uint8_t* input,
                                          int channel, int first_row, Int* results) {
    const ptrdiff_t pitch = (task.channels + kOverreadBytes) / kStepBytes;
    const int32_t* weights = task.weights + channel / kStepBytes;
    ptrdiff_t rows[kRows];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows; ++i)
      rows[i] = Least(first_row + i, task.row_count - 1) * task.input_pitch * task.row_stride;
    Int sums[4 * kRows] = {};
    for (int y = 0; y < task.filter_rows; ++y, input += task.row_dilation * task.input_pitch) {
      for (int x = 0; x < task.filter_columns; ++x) {
        Int inputs[kRows];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRows; ++i) {
          inputs[i] = Isa::Load(input + task.column_offsets[x] + rows[i]);
          if (Isa::kCodeOffset) inputs[i] ^= Isa::SplatCode(Isa::kCodeOffset);
        }
        AddTap<kSteps, kRows>(inputs, weights, pitch, sums);
      }
    }
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) Interleave(sums + 4 * row), Interleave(sums + 4 * row);
    const int32_t* initial_sums = task.epilogue.initial_sums + channel;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4 * kRows; ++i)
      results[i] = Isa::AddInts(sums[i], Isa::Load(initial_sums + i % 4 * kLanes));
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_NARROW_GROUPS_H_
