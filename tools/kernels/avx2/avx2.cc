// AVX2. Its fastest multiply, vpmaddubsw, sums in int16; int16_runs.h explains how we stay exact.

#include "tools/kernels/avx2/int16_runs.h"
#include "tools/kernels/simd/table.h"

namespace graphpress {
namespace {

struct Avx2 : Vectors256 {
  static constexpr int kGemmRows = kRowsPerEnergy, kGemmSteps = 1, kTapsPerLane = 2;
  static constexpr Rates kRates = {42, 25};
  static constexpr auto kMeasureEnergies = MeasureEnergies;

  // Volatile, so that it takes a register only while it is needed.
  static GRAPHPRESS_INLINE Int LoadOnes() {
    constexpr long long kFour = 0x0001000100010001;
    static const volatile Int kOnes = {kFour, kFour, kFour, kFour};
    return kOnes;
  }

  // With the intrinsics, GCC moves each sum to another register and back, or spills it.
  static GRAPHPRESS_INLINE void AddToWords(Int& sums, Int products) {
    asm volatile("vpaddw %1, %0, %0" : "+x"(sums) : "x"(products));
  }
  static GRAPHPRESS_INLINE void AddToInts(Int& sums, Int products) {
    asm volatile("vpaddd %1, %0, %0" : "+x"(sums) : "x"(products));
  }
  static Int MultiplyBytes(Int codes, Int weights) { return _mm256_maddubs_epi16(codes, weights); }
  static Int MultiplyWords(Int words, Int weights) { return _mm256_madd_epi16(words, weights); }

  // Takes two vectors at a time: an instruction right after the one that it waits for is slower.
  template <Int (*kMultiply)(Int, Int), bool kWidens, void (*kAdd)(Int&, Int), int kHeld>
  struct Product {
    static constexpr int kHeldWeights = kHeld;

    template <int kVectors, typename WeightAt>
    static GRAPHPRESS_INLINE void AddRow(Int* sums, Int input, WeightAt weight_at) {
      GRAPHPRESS_UNROLL
      for (int first = 0; first < kVectors; first += 2) {
        const int count = Least(kVectors - first, 2);
        Int products[2];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < count; ++i) Pin(products[i] = kMultiply(input, weight_at(first + i)));
        GRAPHPRESS_UNROLL
        for (int i = 0; i < count; ++i) {
          if (kWidens) Pin(products[i] = MultiplyWords(products[i], _mm256_set1_epi16(1)));
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < count; ++i) kAdd(sums[first + i], products[i]);
      }
    }
  };
  using ByteProduct = Product<MultiplyBytes, true, AddToInts, 0>;
  using RunProduct = Product<MultiplyBytes, false, AddToWords, 1>;
  using WordProduct = Product<MultiplyWords, false, AddToInts, 1>;

  template <int kVectors>
  static GRAPHPRESS_INLINE void SumBlock(const Block<Avx2>& block, const GemmTask& task,
                                         int first_row, Prefetcher& prefetcher) {
    Int16Runs<Avx2, kVectors>::Sum(block, task, first_row, prefetcher);
  }

  static GRAPHPRESS_INLINE Int LoadTaps(const uint8_t* input, const ptrdiff_t* offsets, int count) {
    const Int first = BroadcastEight(input + offsets[0]);
    const Int both =
        count == 1 ? first : _mm256_blend_epi32(first, BroadcastEight(input + offsets[1]), 0xcc);
    // A byte of each tap, and a zero after it.
    const Int spread = _mm256_setr_epi32(0x80088000, 0x80098001, 0x800a8002, 0x800b8003, 0x800c8004,
                                         0x800d8005, 0x800e8006, 0x800f8007);
    return _mm256_shuffle_epi8(both, spread);
  }
  static GRAPHPRESS_INLINE void AddTaps(Int& sums, Int taps, Int weights) {
    sums = AddInts(sums, MultiplyWords(taps, weights));
  }

  static int64_t RunAtPeak(int rounds) { return RunProductAtPeak<Avx2, RunProduct>(rounds); }
};

}  // namespace

GRAPHPRESS_KERNELS(Avx2, Avx2, "avx2");

}  // namespace graphpress
