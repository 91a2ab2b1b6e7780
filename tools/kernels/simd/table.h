// Makes an instruction set's table of kernels. avx_vnni/avx_vnni.cc shows all that `Isa` needs.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_TABLE_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_TABLE_H_

#include "tools/kernels/simd/attention.h"
#include "tools/kernels/simd/depthwise.h"
#include "tools/kernels/simd/elementwise.h"
#include "tools/kernels/simd/floats.h"
#include "tools/kernels/simd/gemm.h"
#include "tools/kernels/simd/groups.h"
#include "tools/kernels/simd/narrow_groups.h"
#include "tools/kernels/simd/row_quantizer.h"
#include "tools/kernels/simd/winograd.h"

namespace graphpress {

template <typename Isa, typename Product>
int64_t RunProductAtPeak(int rounds) {
  using Int = typename Isa::Int;
  constexpr int kRows = 6, kVectors = 2, kRepeats = 4;
  Int sums[kRows * kVectors] = {}, input = Isa::SplatCode(1), weights = Isa::SplatCode(2);
  for (int round = 0; round < rounds; ++round) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRepeats * kRows; ++i) {
      Product::template AddRow<kVectors>(sums + i % kRows * kVectors, input, [&](int) {
        Isa::Pin(weights);  // Stops the compiler from multiplying just once.
        return weights;
      });
    }
  }
  return int64_t{rounds} * kRepeats * kRows * kVectors * sizeof(Int);
}

// An `Isa` with a kSharedActivate uses that, and compiles no copy of its own.
template <typename Isa, typename = void>
constexpr auto kActivate = SimdElementwise<Isa>::Activate;
template <typename Isa>
constexpr auto kActivate<Isa, decltype(void(Isa::kSharedActivate))> = Isa::kSharedActivate;

// Likewise.
template <typename Isa, typename = void>
constexpr auto kQuantizeRows = SimdRowQuantizer<Isa>::Run;
template <typename Isa>
constexpr auto kQuantizeRows<Isa, decltype(void(Isa::kSharedQuantizeRows))> =
    Isa::kSharedQuantizeRows;
template <typename Isa, typename = void>
constexpr auto kFloatDepthwise = FloatDepthwise<typename Isa::Float>::Run;
template <typename Isa>
constexpr auto kFloatDepthwise<Isa, decltype(void(Isa::kSharedFloatDepthwise))> =
    Isa::kSharedFloatDepthwise;

// Every kernel except the matrix product of bytes.
template <typename Isa>
constexpr Kernels CommonKernels(const char* name) {
  using Elementwise = SimdElementwise<Isa>;
  Kernels kernels = {
      name,
      {},
      Isa::kTapsPerLane,
      Isa::kCodeOffset,
      Isa::kRates,
      nullptr,
      nullptr,
      nullptr,
      nullptr,
      nullptr,
      SimdDepthwise<Isa>::Run,
      Elementwise::MaxPool,
      Elementwise::SumPool,
      Elementwise::Rescale,
      Elementwise::Add,
      Elementwise::Multiply,
      Elementwise::MultiplyRows,
      Elementwise::Quantize,
      Elementwise::QuantizeEvenly,
      kQuantizeRows<Isa>,
      kActivate<Isa>,
      Elementwise::FindRange,
      Elementwise::AllWithin,
      Elementwise::QuantizeAndCheck,
      Elementwise::CountCodesOutside,
      Isa::RunAtPeak,
      SimdFloats<typename Isa::Float>::Table(kFloatDepthwise<Isa>),
      kAttentionKernels<typename Isa::Float, typename Isa::template AttentionProduct<Isa>>,
      {GroupRounder<Isa>::Run, MultiplyGroups<Isa>}};
  if constexpr (Isa::kRates.words > 0) {
    kernels.winograd_input = SimdWinograd<Isa>::TransformInput;
    kernels.winograd = SimdWinograd<Isa>::template Run<>;
  }
  return kernels;
}

template <typename Isa>
constexpr Kernels KernelTable(const char* name) {
  Kernels kernels = CommonKernels<Isa>(name);
  kernels.gemm_tile = {Isa::kGemmRows, sizeof(typename Isa::Int) / 4, Isa::kGemmVectors, 1};
  kernels.gemm = SimdGemm<Isa>::template Run<>;
  kernels.measure_norms = Isa::kMeasureNorms;
  kernels.narrow_groups = NarrowGroups<Isa>::Run;
  kernels.gemv = SimdGemm<Isa>::RunRow;
  return kernels;
}

// A base class for an `Isa` that multiplies bytes only with its ByteProduct.
template <typename Isa>
struct PlainGemm {
  static constexpr int kGemmRows = 6;
  static constexpr decltype(Kernels::measure_norms) kMeasureNorms = nullptr;

  template <int kVectors>
  static GRAPHPRESS_INLINE void SumBlock(const Block<Isa>& block, const GemmTask&, int,
                                         Prefetcher& prefetcher) {
    Tiles<Isa, kVectors>::template Sum<typename Isa::ByteProduct>(block, 0, block.rows, prefetcher);
  }

  static int64_t RunAtPeak(int rounds) {
    return RunProductAtPeak<Isa, typename Isa::ByteProduct>(rounds);
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_TABLE_H_
