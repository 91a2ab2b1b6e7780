// Depthwise convolution on dot-product instructions.
//
// A lane holds adjacent taps of one filter row. Gathering them costs as much as multiplying, so the
// kernel walks down a column of outputs, and each gathered row serves every output that needs it.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_DEPTHWISE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_DEPTHWISE_H_

#include "tools/kernels/simd/epilogue.h"

namespace graphpress {

template <typename Isa>
class SimdDepthwise {
 public:
  static void Run(const DepthwiseTask& task) {
    const bool is_plain = task.filter_rows == task.filter_columns && task.row_dilation == 1;
    const int size = is_plain ? task.filter_rows : 0, stride = task.row_stride;
    if (size == 3 && stride == 1) return RunColumns<SumSliding<3, 1>>(task);
    if (size == 3 && stride == 2) return RunColumns<SumSliding<3, 2>>(task);
    if (size == 5 && stride == 1) return RunColumns<SumSliding<5, 1>>(task);
    if (size == 5 && stride == 2) return RunColumns<SumSliding<5, 2>>(task);
    if (size == 7 && stride == 1) return RunColumns<SumSliding<7, 1>>(task);
    if (task.filter_rows == 3 && task.filter_columns == 3 && stride == 1)
      return RunColumns<SumDilated>(task);
    if (const ptrdiff_t pitch = FoldedPitch(task)) return RunFolded(task, pitch);
    const bool shares_rows = task.filter_rows > stride && task.row_dilation == 1;
    if (shares_rows && InputRows(task, task.row_count) <= kMostGathered)
      return RunColumns<SumGathered>(task);
    RunColumns<SumAny>(task);
  }

 private:
  using Int = typename Isa::Int;
  static constexpr int kVectors = Isa::kVectorsAtOnce, kTapsPerLane = Isa::kTapsPerLane;
  static constexpr int kWidth = sizeof(Int), kLanes = kVectors * kWidth / 4;
  static constexpr int kRowsAtOnce = 8 / kVectors, kMostGathered = 96;
  static_assert(kMaxDepthwiseRows % kRowsAtOnce == 0);

  // The sums or the weights of the kLanes channels that are taken at once.
  struct Lanes {
    static GRAPHPRESS_INLINE Lanes Load(const void* from) {
      Lanes lanes;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        lanes.vectors[i] = Isa::Load(static_cast<const char*>(from) + i * kWidth);
      }
      return lanes;
    }

    GRAPHPRESS_INLINE void Store(Int* to) const {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) to[i] = vectors[i];
    }

    Int vectors[kVectors];
  };

  template <typename Taps>
  static GRAPHPRESS_INLINE void AddTaps(Int* sums, const Taps& taps, const Lanes& weights) {
    if constexpr (kVectors == 1) {
      Isa::AddTaps(*sums, taps, *weights.vectors);
    } else {
      Isa::AddTaps(sums, taps, weights.vectors);
    }
  }

  static ptrdiff_t InputRows(const DepthwiseTask& task, int rows) {
    return ptrdiff_t{(rows + kRowsAtOnce - 1) / kRowsAtOnce * kRowsAtOnce - 1} * task.row_stride +
           task.filter_rows;
  }

  // A filter of one row, as on audio, has no column to walk down. So each row of the image is
  // folded into lines. This is the outputs in a line, or 0 if folding does not suit. A long filter
  // needs lines of one lane's taps, and is folded likewise.
  static ptrdiff_t FoldedPitch(const DepthwiseTask& task) {
    constexpr int kLeastLines = 8;
    if (task.filter_rows > 1) return 0;
    ptrdiff_t pitch = CommonMultiple(task.channels, kWidth);
    if (task.filter_columns > kTapsPerLane) {
      const int32_t* offsets = task.column_offsets;
      const ptrdiff_t apart = offsets[kTapsPerLane], pixel = task.channels + task.pixel_gap;
      for (int x = kTapsPerLane; x < task.filter_columns; ++x) {
        if (offsets[x] != offsets[x - kTapsPerLane] + apart) return 0;
      }
      pitch = apart % pixel ? 0 : apart / pixel * task.channels;
    } else if (task.row_count >= kLeastLines) {
      return 0;
    }
    return pitch > task.row_length / kLeastLines ? 0 : pitch;
  }

  // From the input of a row's first output to that of output `index`, which starts a pixel.
  static ptrdiff_t InputOffset(const DepthwiseTask& task, ptrdiff_t index) {
    return index + index / task.channels * task.pixel_gap;
  }

  static GRAPHPRESS_NOINLINE void RunFolded(const DepthwiseTask& task, ptrdiff_t pitch) {
    const bool is_long = task.filter_columns > kTapsPerLane;
    // In the last line, the taps that only fill a lane would lie past the input.
    const int lines = task.row_length / pitch - (is_long && task.filter_columns % kTapsPerLane);
    for (int row = 0; row < task.row_count; ++row) {
      for (int line = 0; line < lines; line += kMaxDepthwiseRows) {
        DepthwiseTask folded = RestOfRow(task, row, line * pitch);
        folded.input_pitch = InputOffset(task, pitch);
        folded.output_stride = folded.row_length = pitch;
        folded.row_count = Least(lines - line, kMaxDepthwiseRows);
        folded.filter_rows = (task.filter_columns - 1) / kTapsPerLane + 1;
        folded.filter_columns = Least(task.filter_columns, kTapsPerLane);
        folded.row_stride = folded.row_dilation = 1;
        Run(folded);
      }
      RunColumns<SumAny>(RestOfRow(task, row, lines * pitch));
    }
  }

  // `first` is a multiple of the channels.
  static DepthwiseTask RestOfRow(DepthwiseTask task, int row, ptrdiff_t first) {
    const ptrdiff_t index = row * task.output_stride + first;
    Output& output = task.epilogue.output;
    output.data = static_cast<char*>(output.data) +
                  index * (output.format == ActivationFormat::kFloats ? sizeof(float) : 1);
    if (task.epilogue.residual) task.epilogue.residual += index;
    task.input += row * task.row_stride * task.input_pitch + InputOffset(task, first);
    task.row_count = 1, task.row_length -= first;
    return task;
  }

  // Sums kLanes outputs of each row into sums[4 * row] and on.
  using SumColumn = void(const DepthwiseTask& task, const uint8_t* input, int channel, Int* sums);

  template <SumColumn kSumColumn>
  static GRAPHPRESS_NOINLINE void RunColumns(const DepthwiseTask& __restrict task) {
    Int sums[kMaxDepthwiseRows * 4];  // Those past a row's end stay unset, and unwritten.
    const int advance = kLanes % task.channels;
    const ptrdiff_t gap = task.pixel_gap;
    const uint8_t* input = task.input;
    for (int x = 0, channel = 0; x < task.row_length; x += kWidth) {
      const int first_channel = channel, count = Least(task.row_length - x, kWidth);
      for (int i = 0; i < count; i += kLanes) {
        kSumColumn(task, input, channel, sums + i / kLanes * kVectors);
        input += kLanes, channel += advance;
        if (channel >= task.channels) channel -= task.channels;
        if (channel == 0) input += gap;
      }
      EpilogueWriter<Isa, 4>::Run(sums, task.row_count, task.epilogue,
                                  {first_channel, count, x, task.output_stride});
    }
  }

  template <int kSize, int kStride>
  static GRAPHPRESS_INLINE void SumSliding(const DepthwiseTask& task, const uint8_t* input,
                                           int channel, Int* results) {
    SumEveryFewRows<kSize, kStride>(task, input, channel, results, 1, task.row_count);
  }

  // Output rows that are a dilation apart share their inputs, as adjacent rows do without one.
  static GRAPHPRESS_INLINE void SumDilated(const DepthwiseTask& task, const uint8_t* input,
                                           int channel, Int* results) {
    const int apart = Least(task.row_dilation, task.row_count);
    const int least_rows = task.row_count / apart, longer = task.row_count % apart;
    for (int first = 0; first < apart; ++first, input += task.input_pitch, results += 4) {
      SumEveryFewRows<3, 1>(task, input, channel, results, task.row_dilation,
                            least_rows + (first < longer));
    }
  }

  template <int kSize, int kStride>
  static GRAPHPRESS_INLINE void SumEveryFewRows(const DepthwiseTask& task, const uint8_t* input,
                                                int channel, Int* results, ptrdiff_t apart,
                                                int rows) {
    constexpr int kGroups = (kSize - 1) / kTapsPerLane + 1;  // Lanes' worth of taps in a row.
    constexpr int kOpen = (kSize - 1) / kStride + 1;         // Outputs that one input row serves.
    Lanes weights[kSize * kGroups], sums[kOpen];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kSize * kGroups; ++i) {
      weights[i] =
          Lanes::Load(task.weights + i * ptrdiff_t{task.channels + kOverreadBytes} + channel);
    }
    ptrdiff_t offsets[kSize];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kSize; ++i) offsets[i] = i ? task.column_offsets[i] : 0;
    const Lanes initial = Lanes::Load(task.epilogue.initial_sums + channel);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kOpen; ++i) sums[i] = initial;

    const ptrdiff_t pitch = task.input_pitch * apart;

    // Adds the input rows under filter rows [first, end) of the oldest unfinished output.
    const auto add_rows = [&](const int first, const int end,
                              const int open) __attribute__((always_inline)) {
      GRAPHPRESS_UNROLL
      for (int y = first; y < end;
           ++y, input = Reread(input + (kVectors > 1 ? pitch : task.input_pitch * apart))) {
        GRAPHPRESS_UNROLL
        for (int group = 0; group < kGroups; ++group) {
          const int x = group * kTapsPerLane;
          const auto taps = Isa::LoadTaps(input, offsets + x, Least(kSize - x, kTapsPerLane));
          GRAPHPRESS_UNROLL
          for (int i = 0; i < open; ++i) {
            if (y >= i * kStride)
              AddTaps(sums[i].vectors, taps, weights[(y - i * kStride) * kGroups + group]);
          }
        }
      }
    };
    const auto complete_row = [&](const int open) __attribute__((always_inline)) {
      add_rows(kSize - kStride, kSize, open);
      sums[0].Store(results);
      results += 4 * apart;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kOpen; ++i) sums[i] = i + 1 < kOpen ? sums[i + 1] : initial;
    };
    add_rows(0, kSize - kStride, kOpen);
    // After kOpen rows each sum is back in its first register, so ARM needs no moves.
    if constexpr (kVectors > 1 && kOpen <= 3) {
      for (; rows >= 2 * kOpen - 1; rows -= kOpen) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kOpen; ++i) complete_row(kOpen);
      }
    }
    for (; rows >= kOpen; --rows) complete_row(kOpen);
    GRAPHPRESS_UNROLL
    for (int open = kOpen - 1; open > 0; --open) {
      if (rows >= open) complete_row(open);
    }
  }

  // Those past the filter have zero weights.
  static GRAPHPRESS_INLINE void OffsetsOfLane(const DepthwiseTask& task, int x,
                                              ptrdiff_t* offsets) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kTapsPerLane; ++i) {
      offsets[i] = task.column_offsets[Least(x + i, task.filter_columns - 1)];
    }
  }

  // For a filter whose weights do not fit in registers. It gathers each input row once.
  static GRAPHPRESS_INLINE void SumGathered(const DepthwiseTask& task, const uint8_t* input,
                                            int channel, Int* results) {
    const ptrdiff_t stride = task.row_stride, length = task.channels + kOverreadBytes;
    const ptrdiff_t weight_pitch = ((task.filter_columns - 1) / kTapsPerLane + 1) * length;
    const ptrdiff_t rows = (task.row_count - 1) * stride + task.filter_rows;
    const int32_t* first_weights = task.weights + channel;
    for (int x = 0; x < task.filter_columns; x += kTapsPerLane, first_weights += length) {
      ptrdiff_t offsets[kTapsPerLane];
      OffsetsOfLane(task, x, offsets);
      decltype(Isa::LoadTaps(input, offsets, 1)) taps[kMostGathered];
      for (ptrdiff_t i = 0; i < rows; ++i)
        taps[i] = Isa::LoadTaps(input + i * task.input_pitch, offsets, kTapsPerLane);
      for (ptrdiff_t i = rows; i < InputRows(task, task.row_count); ++i) taps[i] = taps[0];
      for (int row = 0; row < task.row_count; row += kRowsAtOnce) {
        Lanes sums[kRowsAtOnce];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRowsAtOnce; ++i) {
          sums[i] = x ? Lanes::Load(results + 4 * (row + i))
                      : Lanes::Load(task.epilogue.initial_sums + channel);
        }
        for (int y = 0; y < task.filter_rows; ++y) {
          const Lanes weights = Lanes::Load(first_weights + y * weight_pitch);
          GRAPHPRESS_UNROLL
          for (int i = 0; i < kRowsAtOnce; ++i)
            AddTaps(sums[i].vectors, taps[(row + i) * stride + y], weights);
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRowsAtOnce; ++i) sums[i].Store(results + 4 * (row + i));
      }
    }
  }

  static GRAPHPRESS_INLINE void SumAny(const DepthwiseTask& task, const uint8_t* input, int channel,
                                       Int* sums) {
    for (int row = 0; row < task.row_count; ++row) {
      Lanes::Load(task.epilogue.initial_sums + channel).Store(sums + 4 * row);
    }
    const int32_t* packed = task.weights + channel;
    for (int y = 0; y < task.filter_rows; ++y, input += task.row_dilation * task.input_pitch) {
      for (int x = 0; x < task.filter_columns; x += kTapsPerLane) {
        const Lanes weights = Lanes::Load(packed);
        packed += task.channels + kOverreadBytes;
        ptrdiff_t offsets[kTapsPerLane];
        OffsetsOfLane(task, x, offsets);
        for (int row = 0; row < task.row_count; ++row) {
          const uint8_t* line = input + row * task.row_stride * task.input_pitch;
          AddTaps(sums + 4 * row, Isa::LoadTaps(line, offsets, kTapsPerLane), weights);
        }
      }
    }
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_DEPTHWISE_H_
