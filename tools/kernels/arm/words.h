// Plain NEON's product of int16, for Winograd: each multiply takes one element of an input row.

#ifndef GRAPHPRESS_TOOLS_KERNELS_ARM_WORDS_H_
#define GRAPHPRESS_TOOLS_KERNELS_ARM_WORDS_H_

#include "tools/kernels/arm/pipeline.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {
namespace {

constexpr int kWordRows = 6;

template <int kRows, int kVectors>
struct WordsByElement {
  using Int = NeonVectors::Int;
#ifdef __aarch64__
  using Weight = int16x8_t;
#else
  using Weight = int16x4_t;
#endif
  using Input = Weight;  // A chunk fills its first four lanes.
  static constexpr int kPerDepth = kVectors * sizeof(int16x4_t) / sizeof(Weight);
  static constexpr int kInputs = kRows, kWeights = 4 * kPerDepth, kHeld = 2;

  template <int kRow>
  static GRAPHPRESS_INLINE void LoadInput(Input& input, const uint8_t*& from, ptrdiff_t stride) {
#ifdef __aarch64__
    Input copy = input;
    asm volatile("ldr %d0, [%1, %2]" : "+x"(copy) : "r"(from), "r"(kRow * stride));
    input = copy;
    if (kRow + 1 == kRows) from += kChunkBytes;
#else
    const ptrdiff_t advance = kRow + 1 < kRows ? stride : kChunkBytes - kRow * stride;
    asm volatile("vld1.16 {%P0}, [%1], %2" : "+x"(input), "+r"(from) : "r"(advance));
#endif
  }

  template <int kRow, int kWeight>
  static GRAPHPRESS_INLINE void Add(Int* sums, Input input, Weight weights) {
    sums += kRow * kVectors + kWeight % kPerDepth * kVectors / kPerDepth;
#ifdef __aarch64__
    Int low = sums[0], high = sums[1];
    asm volatile("smlal %0.4s, %2.4h, %3.h[%c4]\n smlal2 %1.4s, %2.8h, %3.h[%c4]"
                 : "+w"(low), "+w"(high)
                 : "w"(weights), "x"(input), "i"(kWeight / kPerDepth));
    sums[0] = low, sums[1] = high;
#else
    asm volatile("vmlal.s16 %q0, %P1, %P2[%c3]"
                 : "+w"(sums[0])
                 : "w"(weights), "x"(input), "i"(kWeight / kPerDepth));
#endif
  }
};

// Sums rows [row, end) from zero.
template <typename Isa, int kVectors, int kRows = kWordRows>
GRAPHPRESS_NOINLINE void SumWordRows(const Block<Isa>& block, int row, int end) {
  for (; row + kRows <= end; row += kRows) {
    typename Isa::Int sums[kRows * kVectors] = {};
    AddChunks<WordsByElement<kRows, kVectors>>(block.input + row * block.stride, block.stride,
                                               block.weights, ChunksOf(block.steps), sums);
    typename Isa::Int* to = block.sums + row * kVectors;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) to[i] = sums[i];
  }
  if constexpr (kRows > 1) {
    if (row < end) SumWordRows<Isa, kVectors, (kRows + 1) / 2>(block, row, end);
  }
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_ARM_WORDS_H_
