// A 3x3 depthwise filter on AVX-VNNI. A lane holds the three taps of one row.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_DEPTHWISE_3X3_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_DEPTHWISE_3X3_H_

#include "tools/kernels/avx2/depthwise_columns.h"
#include "tools/kernels/intrinsics.h"

namespace graphpress {
namespace {

template <typename Isa>
struct AvxVnniDepthwise3x3 {
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  static constexpr int kSize = 3, kWidth = sizeof(Int);

  struct Constants : ColumnEpilogue<Isa> {
    Int rows[kSize][4];
  };

  static GRAPHPRESS_INLINE void UnpackWeights(const DepthwiseTask& task, ptrdiff_t channel,
                                              Constants& to) {
    const ptrdiff_t length = task.channels + kOverreadBytes;
    GRAPHPRESS_UNROLL
    for (int y = 0; y < kSize; ++y)
      Isa::LoadUnpacked(task.weights + y * length + channel, to.rows[y]);
  }

  template <int kStride, bool kHasInitialSums>
  static GRAPHPRESS_NOINLINE void RunColumns(const DepthwiseTask& task, const Constants* constants,
                                             ptrdiff_t index, ptrdiff_t period) {
    const ptrdiff_t pitch = task.input_pitch, stride = task.output_stride;
    const ptrdiff_t second = task.column_offsets[1], third = task.column_offsets[2];
    const bool clamps = ClampsCodes(task.epilogue);
    for (const uint8_t* column = task.input + index; index < task.row_length;
         index += period, column += period + task.pixel_gap) {
      const int count = Least(task.row_length - index, kWidth);
      const uint8_t* row = column;
      uint8_t* output = static_cast<uint8_t*>(task.epilogue.output.data) + index;
      // sums[y] belongs to the output that has met the filter's rows up to y.
      Int sums[kSize][4], words[2];
      const auto add_row = [&](const int last_y) GRAPHPRESS_INLINE_LAMBDA {
        constants = Reread(constants);
        GRAPHPRESS_UNROLL
        for (int half = 0; half < 2; ++half) {
          // A lane's fourth byte has no weight.
          row = Reread(row);
          const Int last = Isa::Load(row + third);
          const Int pairs = Isa::InterleaveBytes(Isa::Load(row), Isa::Load(row + second), half);
          const Int rest = Isa::InterleaveBytes(last, last, half);
          GRAPHPRESS_UNROLL
          for (int i = 2 * half; i < 2 * half + 2; ++i) {
            const Int taps =
                i % 2 ? _mm256_unpackhi_epi16(pairs, rest) : _mm256_unpacklo_epi16(pairs, rest);
            GRAPHPRESS_UNROLL
            for (int y = last_y; y >= 0; y -= kStride) {
              Int sum = y ? sums[y - 1][i] : kHasInitialSums ? constants->initial_sums[i] : Int{};
              Isa::DotBytes(sum, taps, constants->rows[y][i]);
              sums[y][i] = sum;
            }
          }
          if (last_y < kSize - 1) continue;
          const auto round = [&](int i) GRAPHPRESS_INLINE_LAMBDA {
            return Isa::Round(Isa::ToFloat(sums[last_y][i]) * Float(constants->multipliers[i]) +
                              Float(constants->offsets[i]));
          };
          Isa::Pin(words[half] = Isa::PackInts(round(2 * half), round(2 * half + 1)));
        }
        row += pitch;
      };
      add_row(0);
      if (kStride == 1) add_row(1);
      for (int left = task.row_count; left > 0; --left, output += stride) {
        if (kStride == 2) add_row(1);
        add_row(2);
        Int codes = Isa::PackWords(words[0], words[1]);
        if (clamps) codes = Isa::MinCodes(Isa::MaxCodes(codes, constants->low), constants->high);
        WriteBytes<Isa>(output, codes, count);
      }
    }
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_DEPTHWISE_3X3_H_
