// Plain NEON, on ARMv7 and ARMv8. ARMv7 compiles it twice: without and with fused multiply-adds.

#include "tools/kernels/arm/gemm.h"
#include "tools/kernels/arm/int16_runs.h"
#include "tools/kernels/arm/words.h"

namespace graphpress {
namespace {

struct Neon : NeonVectors {
  // Widening multiplies are no faster than those of floats.
  template <typename>
  using AttentionProduct = FloatLanes<Float, true>;
  static constexpr int kGemmRows = kRunRows, kLaneDepth = 2, kTapsPerLane = 2;
  static constexpr Rates kRates = {6.5, 3.7, 5};

  static GRAPHPRESS_INLINE void Interleave(const Int* codes, uint8_t* packed) {
    const uint16x8x3_t rows = {{uint16x8_t(codes[0]), uint16x8_t(codes[1]), uint16x8_t(codes[2])}};
    vst3q_u16(reinterpret_cast<uint16_t*>(packed), rows);
  }

  // The last tile may sum one row too many.
  template <int kVectors>
  static GRAPHPRESS_NOINLINE void SumRows(const Rows& input, const Panel& whole_panel,
                                          const int32_t* initial_sums, Int* sums) {
    const Panel panel = whole_panel;
    Rows rest = input;
    for (; rest.count > 1; rest.count -= kRunRows, rest.data += kRunRows * rest.stride) {
      SumRuns<kRunRows, kVectors>(rest.data, panel.steps, panel.weights, panel.runs, initial_sums,
                                  sums);
    }
    if (rest.count == 1) {
      SumRuns<1, kVectors>(rest.data, panel.steps, panel.weights, panel.runs, initial_sums, sums);
    }
  }

  using WordProduct = void;  // Unused: words.h has its own Tiles.

  // Each half of the weights has two channels, whose products add up in int16 for as long as they
  // fit.
  struct GroupProduct {
    static constexpr bool kFlipsBytes = false, kPairsPanels = false;
    template <int>
    static constexpr int kRows = 4;

    template <int kBits>
    static GRAPHPRESS_INLINE void Add(Int& sums, const Int* weights, const uint8_t* codes) {
      constexpr int kRun = kBits == 8 ? 2 : kStepsPerChunk;
      const Int steps = Load(codes);
      int32x4_t low = {}, high = {};
      GRAPHPRESS_UNROLL
      for (int first = 0; first < kStepsPerChunk; first += kRun) {
        int16x8_t low_words = {}, high_words = {};
        GRAPHPRESS_UNROLL
        for (int i = first; i < first + kRun; ++i) {
          const int8x8_t twice = int8x8_t(vdup_n_s32(steps[i]));
          low_words = vmlal_s8(low_words, vget_low_s8(int8x16_t(weights[i])), twice);
          high_words = vmlal_s8(high_words, vget_high_s8(int8x16_t(weights[i])), twice);
        }
        low = vpadalq_s16(low, low_words), high = vpadalq_s16(high, high_words);
      }
      sums += vcombine_s32(vpadd_s32(vget_low_s32(low), vget_high_s32(low)),
                           vpadd_s32(vget_low_s32(high), vget_high_s32(high)));
    }
  };

  struct Taps {
    int16x8_t codes[kTapsPerLane];
    int count;
  };

  static GRAPHPRESS_INLINE Taps LoadTaps(const uint8_t* input, const ptrdiff_t* offsets,
                                         int count) {
    const auto tap = [&](int i) GRAPHPRESS_INLINE_LAMBDA {
      int16x8_t codes = int16x8_t(vsubl_u8(vld1_u8(input + offsets[i]), vdup_n_u8(kCodeOffset)));
      asm("" : "+w"(codes));  // Stops the compiler from widening each half separately.
      return codes;
    };
    return {{tap(0), tap(count - 1)}, count};
  }

  static GRAPHPRESS_INLINE void AddTaps(Int* sums, const Taps& taps, const Int* weights) {
    const int16x8x2_t by_tap = vuzpq_s16(int16x8_t(weights[0]), int16x8_t(weights[1]));
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kTapsPerLane; ++i) {
      if (i == taps.count) break;
      sums[0] = vmlal_s16(sums[0], vget_low_s16(taps.codes[i]), vget_low_s16(by_tap.val[i]));
      sums[1] = vmlal_s16(sums[1], vget_high_s16(taps.codes[i]), vget_high_s16(by_tap.val[i]));
    }
  }

  static int64_t RunAtPeak(int rounds) {
    constexpr int kSums = 12, kMultiplies = 3 * kSums;
    int16x8_t sums[kSums] = {};
    const int8x8_t ones = vdup_n_s8(1);
    for (int round = 0; round < rounds; ++round) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kMultiplies; ++i) {
        int16x8_t& sum = sums[i % kSums];
#ifdef __aarch64__
        asm volatile("smlal %0.8h, %1.8b, %1.8b" : "+w"(sum) : "w"(ones));
#else
        asm volatile("vmlal.s8 %q0, %P1, %P1" : "+w"(sum) : "w"(ones));
#endif
      }
    }
    return int64_t{rounds} * kMultiplies * sizeof ones;
  }
};

}  // namespace

template <int kVectors>
struct Tiles<Neon, kVectors> {
  static constexpr int kTileRows = kWordRows;

  template <typename Product, int kRows, int kFetches>
  static GRAPHPRESS_INLINE void Sum(const Block<Neon>& block, int row, int end, Prefetcher&) {
    SumWordRows<Neon, kVectors>(block, row, end);
  }
};

#ifdef GRAPHPRESS_NEON_FMA
const Kernels kNeonFmaKernels = ArmKernelTable<Neon>("neon_fma");
#else
const Kernels kNeonKernels = ArmKernelTable<Neon>("neon");
#endif

}  // namespace graphpress
