// Adds one step, or a pair of them, to a tile's sums.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_STEPS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_STEPS_H_

#include "tools/kernels/avx512_vnni/dots.h"
#include "tools/kernels/paired_kernels.h"

namespace graphpress {
namespace {

// `Element` is uint8_t for codes, or int16_t for Winograd's planes.
template <typename Element, int kRows, int kVectors>
class TileSteps {
  using Isa = Dots512;
  using Int = Isa::Int;

 public:
  static GRAPHPRESS_INLINE void AddOne(const uint8_t* const* inputs, ptrdiff_t at,
                                       const Int* weights, Int* sums) {
    Int held[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) Isa::Pin(held[i] = weights[i]);
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Int step = Isa::BroadcastStep(inputs[row] + at);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        Int& sum = sums[row * kVectors + i];
        sizeof(Element) == 1 ? Isa::DotBytes(sum, step, held[i])
                             : Isa::DotWords(sum, step, held[i]);
      }
    }
    // Stops GCC from moving the last row's sums into these registers and back.
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) Isa::Pin(held[i]);
  }

  // Adds kStepsPerPair steps, and prefetches an even number of times.
  template <int kFetches = 2>
  static GRAPHPRESS_INLINE void AddWithPair(const uint8_t* const* inputs, ptrdiff_t at,
                                            const Int* weights, Prefetcher& ahead, Int* sums) {
    ahead.Fetch<kFetches / 2>();
    Int held[2 * kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) Isa::Pin(held[i] = weights[i]);
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Int a = Isa::BroadcastStep(inputs[row] + at);
      const Int b = Isa::BroadcastStep(inputs[row] + at + kStepBytes);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        DotPair(sums[row * kVectors + i], a, b, held[i], held[kVectors + i]);
      }
    }
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 2 * kVectors; ++i) Isa::Pin(held[i]);
    ahead.Fetch<kFetches / 2>();
    GRAPHPRESS_UNROLL
    for (int step = 2; step < kStepsPerPair; ++step) {
      AddOne(inputs, at + step * kStepBytes, weights + step * kVectors, sums);
    }
  }

 private:
  // Adds (a + v) (b + u). As one statement, it needs only two registers besides its operands.
  static GRAPHPRESS_INLINE void DotPair(Int& sums, Int a, Int b, Int u, Int v) {
    [[maybe_unused]] Int first, second;
    if constexpr (sizeof(Element) == 1) {
      GRAPHPRESS_ASM(Isa::DotBytes(sums, _mm512_add_epi8(a, v), _mm512_add_epi8(b, u)),
                     "vpaddb %3, %6, %1; vpaddb %4, %5, %2; vpdpbusd %2, %1, %0" : "+v"(sums),
                     "=&v"(first), "=&v"(second) : "v"(a), "v"(b), "v"(u), "v"(v));
    } else {
      GRAPHPRESS_ASM(Isa::DotWords(sums, _mm512_add_epi16(a, v), _mm512_add_epi16(b, u)),
                     "vpaddw %3, %6, %1; vpaddw %4, %5, %2; vpdpwssd %2, %1, %0" : "+v"(sums),
                     "=&v"(first), "=&v"(second) : "v"(a), "v"(b), "v"(u), "v"(v));
    }
  }
};

// Each of `products` has the terms a b of a row's pairs, in the first lane of every quarter. This
// adds them up, into an array whose length is a multiple of four.
template <int kRows>
GRAPHPRESS_INLINE void SumRowTerms(const Dots512::Int* products, uint32_t* terms) {
  GRAPHPRESS_UNROLL
  for (int row = 0; row < kRows; row += 4) {
    Dots512::Int rows = products[row];
    if (row + 1 < kRows) rows = _mm512_unpacklo_epi32(rows, products[row + 1]);
    if (row + 2 < kRows) {
      const Dots512::Int last = products[Least(row + 3, kRows - 1)];
      rows = _mm512_unpacklo_epi64(rows, _mm512_unpacklo_epi32(products[row + 2], last));
    }
    const __m256i halves =
        _mm256_add_epi32(_mm512_castsi512_si256(rows), _mm512_extracti64x4_epi64(rows, 1));
    _mm_storeu_si128(
        reinterpret_cast<__m128i*>(terms + row),
        _mm_add_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1)));
  }
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX512_VNNI_STEPS_H_
