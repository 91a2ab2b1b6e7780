// The steps are unrolled and the tiles are tiny, so that one tile's multiplies overlap the last
// one's rounding.

#include "tools/kernels/avx512_vnni/shallow.h"

#include "tools/kernels/avx512_vnni/float_results.h"

namespace graphpress {
namespace {

using Isa = Dots512;
using Int = Isa::Int;
using Float = Isa::Float;
constexpr int kLanes = 16;

// Permutations that put packed codes in output order. keeping[n - 1] keeps the first n dwords of
// each row and closes the gaps, so that one store can write rows that are adjacent in the output.
template <int kRowDwords>
struct CodeOrders {
  constexpr CodeOrders() {
    for (int kept = 1; kept <= kRowDwords; ++kept) {
      for (int place = 0; place < kLanes; ++place) {
        const int unpacked = (place / kept * kRowDwords + place % kept) % kLanes;
        keeping[kept - 1][place] = unpacked % 4 * 4 + unpacked / 4;
      }
    }
  }

  int32_t keeping[kRowDwords][kLanes] = {};
};

// A 3x3 filter on RGB has nine bytes in each line. The lines' last bytes then share one step.
template <int kLines, int kLineSteps, bool kIsRgb, int kVectors>
class Shallow {
 public:
  static void Run(const ShallowTask& task) {
    if constexpr (kVectors > 1) {
      if (task.panel.channels <= (kVectors - 1) * kLanes) {
        return Shallow<kLines, kLineSteps, kIsRgb, kVectors - 1>::Run(task);
      }
    }
    int done = 0;
    if (RoundsPlainly(task.epilogue)) done = RoundTiles<Curve::kNone>(task);
    // Only a first layer on RGB gets these kernels, which keeps the library small.
    if constexpr (kIsRgb) {
      const Curve curve = CurveToCodes(task.epilogue);
      if (curve == Curve::kPrelu) done = RoundTiles<Curve::kPrelu>(task);
      if (curve == Curve::kFastSwish) done = RoundTiles<Curve::kFastSwish>(task);
      if (curve == Curve::kFastGelu) done = RoundTiles<Curve::kFastGelu>(task);
      const Finish finish = task.windows.count < kRows ? Finish::kOther : FinishOf(task.epilogue);
      if (finish == Finish::kHardSwish) return RunFloatTiles<Finish::kHardSwish>(task);
      if (finish == Finish::kFastSwish) return RunFloatTiles<Finish::kFastSwish>(task);
    }
    if (done < task.windows.count) RunRest(task, done);
  }

 private:
  static constexpr int kRows = 8 / kVectors, kSums = kRows * kVectors;
  static constexpr int kRowsPerVector = 4 / kVectors;  // Rows in one vector of codes.
  static constexpr int kWholeLineSteps = kLineSteps - kIsRgb;
  static constexpr int kSteps = kLines * kWholeLineSteps + kIsRgb;
  static constexpr int kHeldWeights = Least(kSteps * kVectors, 18);

  // The shared step comes first, so that its weights are always held.
  static GRAPHPRESS_INLINE Int WeightsOf(const Int* weights, int step, int vector) {
    const auto at = [=](int line, int place) {
      return weights[(line * kLineSteps + place) * kVectors + vector];
    };
    if (kIsRgb && !step--) {
      using Dwords = Isa::Dwords;
      return Int(Dwords(at(0, 2)) | Dwords(at(1, 2)) << 8 | Dwords(at(2, 2)) << 16);
    }
    return at(step / kWholeLineSteps, step % kWholeLineSteps);
  }

  static GRAPHPRESS_INLINE void Hold(const Int* weights, Int* held) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kHeldWeights; ++i) {
      Isa::Pin(held[i] = WeightsOf(weights, i / kVectors, i % kVectors));
    }
  }

  static GRAPHPRESS_INLINE Int CodesOf(const uint8_t* window, ptrdiff_t pitch, int step) {
    if (kIsRgb && !step--) {
      // Each line's last byte is loaded into its own place.
      const auto last = [=](int line) { return Broadcast(window + line * pitch + 8 - line); };
      constexpr uint64_t kFirstBytes = 0x1111111111111111;
      return _mm512_mask_blend_epi8(
          kFirstBytes << 2, _mm512_mask_blend_epi8(kFirstBytes << 1, last(0), last(1)), last(2));
    }
    return Broadcast(window + step / kWholeLineSteps * pitch + step % kWholeLineSteps * kStepBytes);
  }

  static GRAPHPRESS_INLINE Int Broadcast(const uint8_t* from) {
    Int codes;
    // GCC would take some through a general register, which costs a shuffle.
    GRAPHPRESS_ASM(codes = Isa::BroadcastStep(from),
                   "vpbroadcastd %1, %0" : "=v"(codes) : "m"(
                       *reinterpret_cast<const uint8_t (*)[kStepBytes]>(from)));
    return codes;
  }

  // Moves `input` on to the next tile. The first weights are `held` in registers.
  static GRAPHPRESS_INLINE void SumTile(const uint8_t*& input, ptrdiff_t stride, ptrdiff_t pitch,
                                        const int32_t* initial_sums, const Int* held,
                                        const Int* weights, Int* sums) {
    const uint8_t* windows[kRows];
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row, input += stride) windows[row] = input = Reread(input);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) Isa::Pin(sums[i] = Isa::Load(initial_sums + i * kLanes));
    GRAPHPRESS_UNROLL
    for (int i = kVectors; i < kRows * kVectors; ++i) sums[i] = sums[i % kVectors];
    GRAPHPRESS_UNROLL
    for (int step = 0; step < kSteps; ++step) {
      Int codes[kRows];
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) codes[row] = CodesOf(windows[row], pitch, step);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const int index = step * kVectors + i;
        Int weight =
            index < kHeldWeights ? held[index % kHeldWeights] : WeightsOf(weights, step, i);
        if (index >= kHeldWeights) Isa::Pin(weight);
        GRAPHPRESS_UNROLL
        for (int row = 0; row < kRows; ++row) {
          Isa::DotBytes(sums[row * kVectors + i], codes[row], weight);
        }
      }
    }
  }

  static GRAPHPRESS_NOINLINE void StoreTiles(const ShallowTask& task, int first, int rows,
                                             Int* stored) {
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    Int held[kHeldWeights];
    Hold(weights, held);
    const ptrdiff_t stride = task.windows.stride, pitch = task.windows.input_pitch;
    const int32_t* initial_sums = task.epilogue.initial_sums;
    const uint8_t* input = task.windows.input + first * stride;
    for (; rows > 0; rows -= kRows, stored += kSums) {
      Int sums[kSums];
      SumTile(input, stride, pitch, initial_sums, held, weights, sums);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kSums; ++i) Isa::Store(stored + i, sums[i]);
    }
  }

  // Returns how many rows it has written.
  template <Curve kCurve>
  static GRAPHPRESS_INLINE int RoundTiles(const ShallowTask& task) {
    const int channels = task.panel.channels, rows = task.windows.count / kRows * kRows;
    const bool is_dense = task.output_stride == channels && channels % 4 == 0;
    is_dense ? RunTiles<(kRowsPerVector > 1), kCurve>(task, rows)
             : RunTiles<false, kCurve>(task, rows);
    return rows;
  }

  template <bool kIsDense, Curve kCurve>
  static GRAPHPRESS_NOINLINE void RunTiles(const ShallowTask& task, int rows) {
    const Epilogue& epilogue = task.epilogue;
    const int32_t* initial_sums = epilogue.initial_sums;
    const float *multipliers = epilogue.multipliers, *offsets = epilogue.offsets;
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    Int held[kHeldWeights];
    Hold(weights, held);
    const int channels = task.panel.channels;
    static constexpr CodeOrders<4 * kVectors> kOrders;
    const Int order = Isa::Load(kOrders.keeping[(kIsDense ? channels / 4 : 4 * kVectors) - 1]);
    const uint64_t mask = ~uint64_t{0} >> (64 - channels * (kIsDense ? kRowsPerVector : 1));
    const bool clamps = kCurve == Curve::kNone && ClampsCodes(epilogue);
    const CurveChannels<Isa> curve(epilogue, 0);
    const Int low = Isa::SplatCode(epilogue.low_code), high = Isa::SplatCode(epilogue.high_code);
    const ptrdiff_t stride = task.windows.stride, pitch = task.windows.input_pitch;
    const ptrdiff_t output_stride = task.output_stride;
    const uint8_t* input = task.windows.input;
    uint8_t* output = static_cast<uint8_t*>(epilogue.output.data);
    for (; rows > 0; rows -= kRows) {
      Int sums[kSums];
      SumTile(input, stride, pitch, initial_sums, held, weights, sums);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        Int multiplier = Isa::Load(multipliers + i * kLanes),
            offset = Isa::Load(offsets + i * kLanes);
        Isa::Pin(multiplier), Isa::Pin(offset);
        GRAPHPRESS_UNROLL
        for (int sum = i; sum < kSums; sum += kVectors) {
          Float value = ScaledAndShifted<IsFast(kCurve)>(Isa::ToFloat(sums[sum]), Float(multiplier),
                                                         Float(offset));
          if (kCurve != Curve::kNone) value = curve.Result<kCurve>(value, i * kLanes);
          sums[sum] = Isa::Round(value);
        }
      }
      GRAPHPRESS_UNROLL
      for (int first = 0; first < kSums; first += kRowsPerVector * kVectors) {
        const Int* four = sums + first;
        const Int packed = Isa::PackFour(four[0], four[1], four[2], four[kVectors == 3 ? 2 : 3]);
        Int codes = _mm512_permutexvar_epi32(order, packed);
        if (clamps) codes = Isa::MinCodes(Isa::MaxCodes(codes, low), high);
        GRAPHPRESS_UNROLL
        for (int row = 0; row < (kIsDense ? 1 : kRowsPerVector); ++row) {
          Isa::StorePart<kIsDense ? 64 : 64 / kRowsPerVector>(output + row * output_stride, codes,
                                                              row, mask);
        }
        output = Reread(output + kRowsPerVector * output_stride);
      }
    }
  }

  template <Finish kFinish>
  static GRAPHPRESS_NOINLINE void RunFloatTiles(const ShallowTask& task) {
    const FloatResults<kFinish, kVectors> results(task.epilogue, task.panel.channels,
                                                  task.output_stride);
    const int32_t* initial_sums = task.epilogue.initial_sums;
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    Int held[kHeldWeights];
    Hold(weights, held);
    const Windows windows = task.windows;
    // The last tile may overlap the one before it.
    for (int next = 0; next < windows.count; next += kRows) {
      const int first = Least(next, windows.count - kRows);
      const uint8_t* input = windows.input + first * windows.stride;
      Int sums[kRows * kVectors];
      SumTile(input, windows.stride, windows.input_pitch, initial_sums, held, weights, sums);
      results.template Write<kRows, false>(sums, first, nullptr);
    }
  }

  // Handles the rows left after the last whole tile, or all rows if they need the shared epilogue.
  static GRAPHPRESS_NOINLINE void RunRest(const ShallowTask& task, int first) {
    constexpr int kBlockRows = 128 / kVectors / kRows * kRows;
    const Windows& windows = task.windows;
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    Int stored[kBlockRows * kVectors];
    for (; first < windows.count; first += kBlockRows) {
      const int rows = Least(windows.count - first, kBlockRows);
      const int in_tiles = rows / kRows * kRows;
      if (in_tiles) StoreTiles(task, first, in_tiles, stored);
      for (int row = in_tiles; row < rows; ++row) {
        const uint8_t* window = windows.input + (first + row) * windows.stride;
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kVectors; ++i) {
          Int sum = Isa::Load(task.epilogue.initial_sums + i * kLanes);
          GRAPHPRESS_UNROLL
          for (int step = 0; step < kSteps; ++step) {
            Isa::DotBytes(sum, CodesOf(window, windows.input_pitch, step),
                          WeightsOf(weights, step, i));
          }
          stored[row * kVectors + i] = sum;
        }
      }
      EpilogueWriter<Isa, kVectors>::Run(
          stored, rows, task.epilogue,
          {0, task.panel.channels, first * task.output_stride, task.output_stride});
    }
  }
};

template <int kLines, int kLineSteps, bool kIsRgb = false>
constexpr ShallowKernel* kKernel = Shallow<kLines, kLineSteps, kIsRgb, Isa::kGemmVectors>::Run;

}  // namespace

inline namespace GRAPHPRESS_BUILD {

// Pointwise layers with 8, 16, 24 or 32 input channels, and filters of three rows with up to 4 or
// with 9 to 16 inputs in each.
ShallowKernel* VnniShallowKernel(int lines, int line_bytes) {
  const int line_steps = (line_bytes - 1) / kStepBytes + 1;
  static constexpr ShallowKernel* kPointwise[] = {kKernel<1, 2>, kKernel<1, 4>, kKernel<1, 6>,
                                                  kKernel<1, 8>};
  if (lines == 1 && line_steps % 2 == 0 && line_steps <= 8) return kPointwise[line_steps / 2 - 1];
  if (lines == 3 && line_steps == 1) return kKernel<3, 1>;
  if (lines == 3 && line_steps == 4) return kKernel<3, 4>;
  if (lines == 3 && line_bytes == 9) return kKernel<3, 3, true>;
  return lines == 3 && line_steps == 3 ? kKernel<3, 3> : nullptr;
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
