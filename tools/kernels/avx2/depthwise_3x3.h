// A 3x3 depthwise filter, which walks down columns one vector wide and rounds in registers.
//
// Its nine taps take five multiplies of pairs. The first two taps of each row make a pair, and the
// third taps pair up across rows.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_DEPTHWISE_3X3_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_DEPTHWISE_3X3_H_

#include "tools/kernels/avx2/depthwise_columns.h"
#include "tools/kernels/avx2/rounding_stages.h"

namespace graphpress {
namespace {

template <typename Isa>
struct Depthwise3x3 {
  using Int = typename Isa::Int;
  using Dwords = typename Isa::Dwords;
  static constexpr int kWidth = sizeof(Int);

  struct Constants : ColumnEpilogue<Isa> {
    Int rows[3][4];  // The weights of each row's first two taps.
    // Those of the third taps: of the first two rows, and a zero with that of the last row.
    Int upper[4], lower[4];
  };

  static GRAPHPRESS_INLINE void UnpackWeights(const DepthwiseTask& task, ptrdiff_t channel,
                                              Constants& to) {
    const ptrdiff_t length = task.channels + kOverreadBytes;
    Int thirds[3][4];
    GRAPHPRESS_UNROLL
    for (int y = 0; y < 3; ++y) {
      Isa::LoadUnpacked(task.weights + 2 * y * length + channel, to.rows[y]);
      Isa::LoadUnpacked(task.weights + (2 * y + 1) * length + channel, thirds[y]);
    }
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) {
      to.upper[i] = thirds[0][i] | Int(Dwords(thirds[1][i]) << 16);
      to.lower[i] = Int(Dwords(thirds[2][i]) << 16);
    }
  }

  static GRAPHPRESS_INLINE Int Interleaved(const uint8_t* a, const uint8_t* b, int half) {
    return Isa::InterleaveBytes(Isa::Load(a), Isa::Load(b), half);
  }
  static GRAPHPRESS_INLINE Int Widened(Int bytes, int half) {
    return Isa::InterleaveBytes(bytes, Int{}, half);
  }

  // Calls add(i, taps) for the four vectors of pairs of taps from `a` and `b`.
  template <typename Add>
  static GRAPHPRESS_INLINE void ForEachPair(const uint8_t* a, const uint8_t* b, Add add) {
    GRAPHPRESS_UNROLL
    for (int half = 0; half < 2; ++half) {
      const Int bytes = Interleaved(a, b, half);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 2; ++i) add(2 * half + i, Widened(bytes, i));
    }
  }

  static GRAPHPRESS_INLINE Int Plus(Int sums, Int taps, Int weights) {
    Isa::AddTaps(sums, taps, weights);
    Isa::Pin(sums);
    return sums;
  }

  template <int kStride, bool kHasInitialSums>
  static GRAPHPRESS_NOINLINE void RunColumns(const DepthwiseTask& task, const Constants* constants,
                                             ptrdiff_t index, ptrdiff_t period) {
    const ptrdiff_t pitch = task.input_pitch, stride = task.output_stride;
    const ptrdiff_t second = task.column_offsets[1], third = task.column_offsets[2],
                    above = third - pitch;
    const bool clamps = ClampsCodes(task.epilogue);
    const auto start = [&](int i, Int taps) GRAPHPRESS_INLINE_LAMBDA {
      return kHasInitialSums ? Plus(constants->initial_sums[i], taps, constants->rows[0][i])
                             : Isa::MultiplyWords(taps, constants->rows[0][i]);
    };
    for (const uint8_t* column = task.input + index; index < task.row_length;
         index += period, column += period + task.pixel_gap) {
      const int count = Least(task.row_length - index, kWidth);
      const uint8_t* row = column;
      uint8_t* output = static_cast<uint8_t*>(task.epilogue.output.data) + index;
      // Partial sums: `started` covers one row of the filter, and `continued` covers two.
      Int started[4], continued[4];
      const auto add_middle_row = [&]() GRAPHPRESS_INLINE_LAMBDA {
        row += pitch;
        ForEachPair(row, row + second, [&](int i, Int taps) GRAPHPRESS_INLINE_LAMBDA {
          continued[i] = Plus(started[i], taps, constants->rows[1][i]);
          if (kStride == 1) started[i] = start(i, taps);
        });
        ForEachPair(row + above, row + third, [&](int i, Int taps) GRAPHPRESS_INLINE_LAMBDA {
          continued[i] = Plus(continued[i], taps, constants->upper[i]);
        });
      };
      ForEachPair(row, row + second,
                  [&](int i, Int taps) GRAPHPRESS_INLINE_LAMBDA { started[i] = start(i, taps); });
      if (kStride == 1) add_middle_row();
      // Each half of a row is rounded between the next half's multiplies.
      Int pending[2] = {}, words = {};
      const auto advance = [&](int half, int stage) GRAPHPRESS_INLINE_LAMBDA {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < 2; ++i) {
          pending[i] = RoundingStage<Isa>(stage, pending[i], constants->multipliers + 2 * half + i,
                                          constants->offsets + 2 * half + i);
        }
      };
      const auto write = [&](uint8_t* to) GRAPHPRESS_INLINE_LAMBDA {
        Int codes = Isa::PackWords(words, Isa::PackInts(pending[0], pending[1]));
        if (clamps) codes = Isa::MinCodes(Isa::MaxCodes(codes, constants->low), constants->high);
        WriteBytes<Isa>(to, codes, count);
      };
      uint8_t unused[kWidth], *last_output = unused;
      for (int left = task.row_count; left > 0; --left, last_output = output, output += stride) {
        constants = Reread(constants);
        if (kStride == 2) add_middle_row();
        row += pitch;
        GRAPHPRESS_UNROLL
        for (int half = 0; half < 2; ++half) {
          row = Reread(row);
          Int sums[2], bytes = Interleaved(row, row + second, half);
          GRAPHPRESS_UNROLL
          for (int j = 0; j < 2; ++j) {
            const int i = 2 * half + j;
            const Int taps = Widened(bytes, j);
            advance(1 - half, j);
            sums[j] = Plus(continued[i], taps, constants->rows[2][i]);
            if (kStride == 1) continued[i] = Plus(started[i], taps, constants->rows[1][i]);
            Isa::Pin(started[i] = start(i, taps));
          }
          row = Reread(row);
          bytes = Interleaved(row + above, row + third, half);
          GRAPHPRESS_UNROLL
          for (int j = 0; j < 2; ++j) {
            const int i = 2 * half + j;
            const Int taps = Widened(bytes, j);
            advance(1 - half, 2 + j);
            sums[j] = Plus(sums[j], taps, constants->lower[i]);
            if (kStride == 1) continued[i] = Plus(continued[i], taps, constants->upper[i]);
          }
          half ? void(words = Isa::PackInts(pending[0], pending[1])) : write(last_output);
          pending[0] = sums[0], pending[1] = sums[1];
        }
      }
      GRAPHPRESS_UNROLL
      for (int stage = 0; stage < kRoundingStages; ++stage) advance(1, stage);
      write(last_output);
    }
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_DEPTHWISE_3X3_H_
