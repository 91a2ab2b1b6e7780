// An output row is one flat array, and the kernel walks down a column of 64 of its bytes. If the
// channels are whole vectors, it can walk along a row instead.
//
// Unpacking three taps gives four vectors. Vector i holds the i-th group of four channels from each
// 128-bit quarter, and packing the results restores the order. So the constants are put in the
// unpacked order, once for all columns with the same channels, and no code has to move between
// quarters.

#include "tools/kernels/avx512_vnni/depthwise.h"

#include "tools/kernels/avx512_vnni/dots.h"
#include "tools/kernels/simd/epilogue.h"

namespace graphpress {
namespace {

using Isa = Dots512;
using Int = Isa::Int;
using Float = Isa::Float;
constexpr int kSize = 3, kWidth = sizeof(Int), kLanes = kWidth / 4;

// A mask of the vector's bytes in [first, end).
GRAPHPRESS_INLINE uint64_t MaskOf(ptrdiff_t first, ptrdiff_t end) {
  const auto below = [](ptrdiff_t count) {
    return count <= 0 ? 0 : count >= kWidth ? ~uint64_t{0} : (uint64_t{1} << count) - 1;
  };
  return below(end) & ~below(first);
}

// The constants shared by all columns that start at the same channel.
struct Phase {
  Int weights[kSize][4], initial_sums[4], multipliers[4], offsets[4];
  Int low, high, padding;
  // With a stride, a column that passes a pixel's end picks its inputs from two vectors.
  Int picks;
  ptrdiff_t second_vector;  // Zero if one vector is enough.
  int channel, bytes;
};

// A line of outputs, 64 bytes wide: down a column of the image, or else along a row.
struct Walk {
  ptrdiff_t source;                // The first window's corner.
  ptrdiff_t input_step, tap_step;  // Along the walk, and across it.
  int first_input, inputs;         // The image's pixels along the walk.
  uint64_t masks[kSize][2];        // Of each tap's bytes that lie in the image.
  ptrdiff_t index, output_step;
  int outputs, bytes;
};

// The taps of a walk, one step after another.
template <bool kPicks, bool kIsMasked>
class TapReader {
 public:
  GRAPHPRESS_INLINE TapReader(const uint8_t* image, const Phase& phase, const Walk& walk)
      : image_(image),
        at_(walk.source),
        step_(walk.input_step),
        tap_step_(walk.tap_step),
        second_(kPicks ? phase.second_vector : 0),
        place_(walk.first_input),
        places_(walk.inputs) {
    GRAPHPRESS_UNROLL
    for (int i = 0; kIsMasked && i < 2 * kSize; ++i)
      masks_[i / 2][i % 2] = walk.masks[i / 2][i % 2];
  }

  GRAPHPRESS_INLINE void Next(const Phase& phase, Int* vectors) {
    Int taps[kSize];
    if (__builtin_expect(place_ < places_, 1)) {
      GRAPHPRESS_UNROLL
      for (int x = 0; x < kSize; ++x) {
        taps[x] = Load(phase, x, 0);
        if (kPicks) taps[x] = _mm512_permutex2var_epi32(taps[x], phase.picks, Load(phase, x, 1));
        Isa::Pin(taps[x]);
      }
    } else {
      taps[0] = taps[1] = taps[2] = phase.padding;
    }
    ++place_, at_ += step_;
    // A lane's fourth byte has no weight.
    Int pairs = _mm512_unpacklo_epi8(taps[0], taps[1]);
    Int rest = _mm512_unpacklo_epi8(taps[2], taps[2]);
    vectors[0] = _mm512_unpacklo_epi16(pairs, rest),
    vectors[1] = _mm512_unpackhi_epi16(pairs, rest);
    pairs = _mm512_unpackhi_epi8(taps[0], taps[1]), rest = _mm512_unpackhi_epi8(taps[2], taps[2]);
    vectors[2] = _mm512_unpacklo_epi16(pairs, rest),
    vectors[3] = _mm512_unpackhi_epi16(pairs, rest);
  }

 private:
  GRAPHPRESS_INLINE Int Load(const Phase& phase, int x, int vector) const {
    const uint8_t* from = image_ + (at_ + x * tap_step_ + vector * second_);
    return kIsMasked ? _mm512_mask_loadu_epi8(phase.padding, masks_[x][vector], from)
                     : Isa::Load(from);
  }

  const uint8_t* image_;
  ptrdiff_t at_, step_, tap_step_, second_;
  unsigned place_, places_;  // Places before the image wrap around to after it.
  uint64_t masks_[kSize][2];
};

GRAPHPRESS_INLINE Int AddTaps(Int sums, Int taps, Int weights) {
  Isa::DotBytes(sums, taps, weights);
  return sums;
}

template <int kStride, bool kPicks, bool kIsMasked, bool kStoresSums>
GRAPHPRESS_NOINLINE void RunSteps(const Depthwise3x3Task& task, const Phase* phase,
                                  const Walk& walk, Int* stored) {
  TapReader<kPicks, kIsMasked> reader(task.image, *phase, walk);
  Int weights[kSize][4], taps[4];
  GRAPHPRESS_UNROLL
  for (int i = 0; i < kSize * 4; ++i)
    Isa::Pin(weights[i / 4][i % 4] = phase->weights[i / 4][i % 4]);

  // Partial sums: `started` covers one row of the filter, and `continued` covers two.
  Int started[4], continued[4];
  GRAPHPRESS_UNROLL
  for (int row = 0; row < kSize - kStride; ++row) {
    reader.Next(*phase, taps);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) {
      if (row) continued[i] = AddTaps(started[i], taps[i], weights[1][i]);
      started[i] = AddTaps(phase->initial_sums[i], taps[i], weights[0][i]);
    }
  }
  const bool clamps = ClampsCodes(task.epilogue);
  const uint64_t mask = MaskOf(0, walk.bytes);
  const ptrdiff_t output_stride = walk.output_step;
  uint8_t* output = static_cast<uint8_t*>(task.epilogue.output.data) + walk.index;
  for (int left = walk.outputs; left > 0; --left) {
    phase = Reread(phase);
    if constexpr (kStride == 2) {
      reader.Next(*phase, taps);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) continued[i] = AddTaps(started[i], taps[i], weights[1][i]);
    }
    reader.Next(*phase, taps);
    Int results[4];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) {
      results[i] = AddTaps(continued[i], taps[i], weights[2][i]);
      if (kStride == 1) continued[i] = AddTaps(started[i], taps[i], weights[1][i]);
      started[i] = AddTaps(phase->initial_sums[i], taps[i], weights[0][i]);
      if (kStoresSums) continue;
      results[i] = Isa::Round(Isa::ToFloat(results[i]) * Float(phase->multipliers[i]) +
                              Float(phase->offsets[i]));
    }
    if constexpr (kStoresSums) {
      Isa::LoadUnpacked(results, stored);
      stored += 4;
    } else {
      Int codes = Isa::PackFour(results[0], results[1], results[2], results[3]);
      if (clamps) codes = Isa::MinCodes(Isa::MaxCodes(codes, phase->low), phase->high);
      kIsMasked ? _mm512_mask_storeu_epi8(output, mask, codes) : Isa::StoreUnaligned(output, codes);
      output += output_stride;
    }
  }
}

template <int kStride, bool kPicks, bool kStoresSums>
GRAPHPRESS_INLINE void RunWalk(const Depthwise3x3Task& task, const Phase& phase, const Walk& walk,
                               bool is_inside) {
  if constexpr (kStoresSums) {
    Int sums[kMaxDepthwiseRows * 4];
    RunSteps<kStride, kPicks, true, true>(task, &phase, walk, sums);
    EpilogueWriter<Isa, 4>::Run(sums, walk.outputs, task.epilogue,
                                {phase.channel, walk.bytes, walk.index, walk.output_step});
  } else if (is_inside) {
    RunSteps<kStride, kPicks, false, false>(task, &phase, walk, nullptr);
  } else {
    RunSteps<kStride, kPicks, true, false>(task, &phase, walk, nullptr);
  }
}

// A walk down the output's rows from `first` on. With a dilation it takes only rows that are so far
// apart, since only those share their inputs.
GRAPHPRESS_INLINE Walk WalkDown(const Depthwise3x3Task& task, int first) {
  const ptrdiff_t apart = task.dilation;
  Walk walk = {0,
               task.input_pitch * apart,
               task.channels * apart,
               task.top,
               task.input_rows,
               {},
               0,
               task.output_stride * apart,
               task.rows};
  if (apart == 1) return walk;
  const ptrdiff_t top = task.top + first, least_row = (top % apart + apart) % apart;
  walk.first_input = (top - least_row) / apart;
  walk.inputs = (task.input_rows - least_row + apart - 1) / apart;
  walk.outputs = (task.rows - first + apart - 1) / apart;
  return walk;
}

template <int kStride, bool kPicks, bool kStoresSums>
void RunColumns(const Depthwise3x3Task& task, const Phase& phase, ptrdiff_t index, ptrdiff_t period,
                int first_row = 0) {
  const ptrdiff_t channels = task.channels, length = task.columns * channels,
                  pitch = task.input_pitch;
  Walk walk = WalkDown(task, first_row);
  const ptrdiff_t reach = (kSize - 1) * walk.tap_step + phase.second_vector + kWidth;
  ptrdiff_t left = task.left * channels + (index - phase.channel) * kStride + phase.channel;
  for (; index < length; index += period, left += period * kStride) {
    walk.source = (task.top + first_row) * pitch + left;
    walk.index = first_row * task.output_stride + index;
    walk.bytes = length - index < phase.bytes ? length - index : phase.bytes;
    const bool is_inside = left >= 0 && left + reach <= pitch && walk.bytes == kWidth;
    GRAPHPRESS_UNROLL
    for (int i = 0; (kStoresSums || !is_inside) && i < 2 * kSize; ++i) {
      const ptrdiff_t first = left + i / 2 * walk.tap_step + i % 2 * phase.second_vector;
      walk.masks[i / 2][i % 2] = MaskOf(-first, pitch - first);
    }
    RunWalk<kStride, kPicks, kStoresSums>(task, phase, walk, is_inside);
  }
}

// Swaps the filter's rows and columns. A lane of weights[y] has the weight of column x in byte x.
GRAPHPRESS_INLINE void TransposeFilter(Phase& phase) {
  using Dwords = Isa::Dwords;
  GRAPHPRESS_UNROLL
  for (int i = 0; i < 4; ++i) {
    Dwords columns[kSize] = {};
    GRAPHPRESS_UNROLL
    for (int tap = 0; tap < kSize * kSize; ++tap) {
      const int y = tap / kSize, x = tap % kSize;
      columns[x] |= (Dwords(phase.weights[y][i]) >> 8 * x & 0xff) << 8 * y;
    }
    GRAPHPRESS_UNROLL
    for (int x = 0; x < kSize; ++x) phase.weights[x][i] = Int(columns[x]);
  }
}

// Past the end of a column, the CPU would fetch many more rows, which other threads are writing.
// Past the end of a row it fetches only the next.
template <int kStride, bool kStoresSums>
void RunRows(const Depthwise3x3Task& task, Phase& phase) {
  TransposeFilter(phase);
  const ptrdiff_t channels = task.channels, pitch = task.input_pitch;
  Walk walk = {0, channels, pitch, 0, int(pitch / channels), {}, 0, channels, 0, kWidth};
  for (ptrdiff_t row = 0, top = task.top; row < task.rows; ++row, top += kStride) {
    GRAPHPRESS_UNROLL
    for (int y = 0; y < kSize; ++y)
      walk.masks[y][0] = top + y >= 0 && top + y < task.input_rows ? ~uint64_t{0} : 0;
    for (int column = 0; column < task.columns; column += walk.outputs) {
      walk.outputs = Least(task.columns - column, kMaxDepthwiseRows);
      walk.first_input = task.left + column * kStride;
      walk.source = top * pitch + walk.first_input * channels + phase.channel;
      walk.index = row * task.output_stride + column * channels + phase.channel;
      RunWalk<kStride, false, kStoresSums>(task, phase, walk, walk.masks[0][0] & walk.masks[2][0]);
    }
  }
}

// A stride of two skips a pixel after each that is read.
void FindPicks(int channels, Phase& phase) {
  int32_t picks[kLanes];
  int skipped = 0;
  for (int lane = 0, channel = phase.channel; lane < kLanes; ++lane, channel += kStepBytes) {
    if (channel == channels) channel = 0, skipped += channels;
    picks[lane] = lane + skipped / kStepBytes;
  }
  for (int32_t& pick : picks) {
    if (pick >= kLanes) pick += kLanes - skipped / kStepBytes;
  }
  phase.picks = Isa::Load(picks);
  phase.second_vector = skipped;
}

// The bytes from one column to the next that starts at the same channel.
ptrdiff_t PeriodOf(int channels, int stride) {
  // Picks move four channels at a time, from at most two vectors. Where they cannot fill a column,
  // it ends with a pixel.
  if (stride == 2 && channels % kStepBytes) return channels;
  if (stride == 2 && channels < kWidth) return kWidth / channels * channels;
  return CommonMultiple(channels, kWidth);
}

template <bool kStoresSums>
void RunPhases(const Depthwise3x3Task& task) {
  const Epilogue& epilogue = task.epilogue;
  const ptrdiff_t channels = task.channels, length = task.columns * channels;
  const ptrdiff_t period = PeriodOf(task.channels, task.stride);
  Phase phase;
  phase.low = Isa::SplatCode(epilogue.low_code), phase.high = Isa::SplatCode(epilogue.high_code);
  phase.padding = Isa::SplatCode(task.zero_point);
  phase.channel = 0;
  for (ptrdiff_t index = 0; index < period && index < length; index += kWidth) {
    phase.bytes = period - index < kWidth ? period - index : kWidth;
    for (int y = 0; y < kSize; ++y) {
      Isa::LoadUnpacked(task.weights + y * (channels + kOverreadBytes) + phase.channel,
                        phase.weights[y]);
    }
    Isa::LoadUnpacked(epilogue.initial_sums + phase.channel, phase.initial_sums);
    Isa::LoadUnpacked(epilogue.multipliers + phase.channel, phase.multipliers);
    Isa::LoadUnpacked(epilogue.offsets + phase.channel, phase.offsets);
    phase.second_vector = 0;
    if (channels % kWidth == 0 && task.columns > task.rows && task.dilation == 1) {
      task.stride == 1 ? RunRows<1, kStoresSums>(task, phase)
                       : RunRows<2, kStoresSums>(task, phase);
    } else if (task.stride == 1) {
      for (int row = 0; row < Least(task.dilation, task.rows); ++row)
        RunColumns<1, false, kStoresSums>(task, phase, index, period, row);
    } else if (phase.channel + phase.bytes <= channels) {
      RunColumns<2, false, kStoresSums>(task, phase, index, period);
    } else {
      FindPicks(channels, phase);
      RunColumns<2, true, kStoresSums>(task, phase, index, period);
    }
    phase.channel = (phase.channel + kWidth) % task.channels;
  }
}

}  // namespace

inline namespace GRAPHPRESS_BUILD {

void VnniDepthwise3x3(const Depthwise3x3Task& task) {
  const bool is_plain = RoundsPlainly(task.epilogue) && !task.epilogue.residual;
  is_plain ? RunPhases<false>(task) : RunPhases<true>(task);
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
