// The multiplies of a set without dot products: AVX2, and AVX-512 before VNNI.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_GEMM_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_GEMM_H_

#include "tools/kernels/avx2/depthwise_3x3.h"
#include "tools/kernels/avx2/int16_runs.h"
#include "tools/kernels/avx2/shallow.h"
#include "tools/kernels/avx2/small_rows.h"
#include "tools/kernels/avx2/step_lists.h"
#include "tools/kernels/simd/table.h"

namespace graphpress {
namespace {

// `Isa` derives from it, and supplies MultiplyBytes, MultiplyWords, Magnitudes and TimesSigns.
// kSpare is the registers that its sums leave for weights.
template <typename Isa, typename Vectors, int kSpare>
struct Int16Gemm : Vectors {
  using Int = typename Vectors::Int;
  using Words = typename Vectors::Words;
  static constexpr int kGemmRows = kRowsPerNorm, kTapsPerLane = 2;
  static constexpr auto kMeasureNorms = MeasureNorms;

  // Volatile, so that it takes a register only while it is needed.
  static GRAPHPRESS_INLINE Int LoadOnes() {
    static const volatile Words kOnes = Words{} + 1;
    return Int(kOnes);
  }

  // With the intrinsics, GCC moves each sum to another register and back, or spills it.
  static GRAPHPRESS_INLINE void AddToWords(Int& sums, Int products) {
    GRAPHPRESS_ASM(sums = Int(Words(sums) + Words(products)),
                   "vpaddw %1, %0, %0" : "+v"(sums) : "v"(products));
  }
  static GRAPHPRESS_INLINE void AddToInts(Int& sums, Int products) {
    GRAPHPRESS_ASM(sums = Isa::AddInts(sums, products),
                   "vpaddd %1, %0, %0" : "+v"(sums) : "v"(products));
  }
  static GRAPHPRESS_INLINE void AddToStored(Int& stored, Int words, Int ones) {
    GRAPHPRESS_ASM(AddTaps(stored, words, ones),
                   "vpmaddwd %2, %1, %1; vpaddd %0, %1, %1; vmovaps %1, %0" : "+m"(stored),
                   "+v"(words) : "v"(ones));
  }
  static GRAPHPRESS_INLINE void AddTaps(Int& sums, Int taps, Int weights) {
    sums = Isa::AddInts(sums, Isa::MultiplyWords(taps, weights));
  }

  // Interleaves two vectors, so that no instruction directly follows the one that it depends on.
  template <bool kOfBytes, bool kWidens, void (*kAdd)(Int&, Int), int kHeld>
  struct Product {
    static constexpr int kHeldWeights = kHeld;

    template <int kVectors, typename WeightAt>
    static GRAPHPRESS_INLINE void AddRow(Int* sums, Int input, WeightAt weight_at) {
      GRAPHPRESS_UNROLL
      for (int first = 0; first < kVectors; first += 2) {
        const int count = Least(kVectors - first, 2);
        Int products[2];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < count; ++i) {
          Isa::Pin(products[i] = kOfBytes ? Isa::MultiplyBytes(input, weight_at(first + i))
                                          : Isa::MultiplyWords(input, weight_at(first + i)));
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < count; ++i) {
          if (kWidens) Isa::Pin(products[i] = Isa::MultiplyWords(products[i], Int(Words{} + 1)));
        }
        GRAPHPRESS_UNROLL
        for (int i = 0; i < count; ++i) kAdd(sums[first + i], products[i]);
      }
    }
  };
  using ByteProduct = Product<true, true, AddToInts, kSpare - 1>;  // LoadOnes takes a register.
  using RunProduct = Product<true, false, AddToWords, kSpare>;
  using WordProduct = Product<false, false, AddToInts, kSpare>;

  // It differs only in how it adds.
  template <typename Self>
  struct AttentionProduct : IntegerLanes<Self> {
    static GRAPHPRESS_INLINE void Add(Int& sums, Int a, Int b) {
      AddToInts(sums, Isa::MultiplyWords(a, b));
    }
  };

  // Narrow weights are unsigned, and so small that several steps fit in int16. Those of 8 bits hand
  // their signs to the codes, so that a pair of products does.
  struct GroupProduct {
    static constexpr bool kFlipsBytes = false, kPairsPanels = false;
    template <int kBits>
    static constexpr int kRows = kBits == 8 && sizeof(Int) == 32 ? 4 : 8;

    template <int kBits>
    static GRAPHPRESS_INLINE void Add(Int& sums, const Int* weights, const uint8_t* codes) {
      constexpr int kRun = kBits == 8 ? 1 : kBits == 6 ? 2 : kStepsPerChunk;
      const auto products = [&](int step) GRAPHPRESS_INLINE_LAMBDA {
        const Int four = Isa::BroadcastStep(codes + step * kStepBytes), own = weights[step];
        return kBits == 8 ? Isa::MultiplyBytes(Isa::Magnitudes(own), Isa::TimesSigns(four, own))
                          : Isa::MultiplyBytes(own, four);
      };
      GRAPHPRESS_UNROLL
      for (int first = 0; first < kStepsPerChunk; first += kRun) {
        Int words = products(first);
        GRAPHPRESS_UNROLL
        for (int i = 1; i < kRun; ++i) AddToWords(words, products(first + i));
        AddToInts(sums, Isa::MultiplyWords(words, Int(Words{} + 1)));
      }
    }
  };

  template <int kVectors>
  static GRAPHPRESS_INLINE void SumBlock(const Block<Isa>& block, const GemmTask& task,
                                         int first_row, Prefetcher& prefetcher) {
    static_assert(Isa::kBlockRows == kListedBlockRows && Isa::kBlockSteps == kListedBlockSteps);
    const Panel& panel = task.panel;
    const int blocks = TileCount(panel.steps, Isa::kBlockSteps);
    const int index = (block.weights - reinterpret_cast<const Int*>(panel.weights)) /
                      (kVectors * Isa::kBlockSteps);
    if (task.lists) {
      return ListedSteps<Isa, kVectors>::Sum(
          block, task.lists[first_row / kListedBlockRows * blocks + index], prefetcher);
    }
    // Runs cannot undo the zero point for extra steps.
    if (!task.norms || (task.zero_point && panel.extra_steps))
      return Tiles<Isa, kVectors>::template Sum<ByteProduct>(block, 0, block.rows, prefetcher);
    using Runs = Int16Runs<Isa, kVectors>;
    (task.zero_point
         ? Runs::template Sum<true>
         : Runs::template Sum<false>)(block, task.norms + first_row / kRowsPerNorm * blocks + index,
                                      blocks, panel.safe[2 * index + (task.zero_point != 0)],
                                      task.zero_point, prefetcher);
  }

  static constexpr Kernels Table(const char* name) {
    Kernels kernels = KernelTable<Isa>(name);
    kernels.list_steps = StepLister::Run<sizeof(Int) / 4>;
    kernels.depthwise = RunDepthwiseColumns<Isa, Depthwise3x3<Isa>>;
    kernels.shallow_kernel = FindShallowKernel<Isa>;
    kernels.sort_rows = RowSorter::Run;
    return kernels;
  }

  static int64_t RunAtPeak(int rounds) { return RunProductAtPeak<Isa, RunProduct>(rounds); }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_INT16_GEMM_H_
