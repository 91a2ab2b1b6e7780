// The register-tiled loop under every matrix product.
//
// A `Product` is one way to multiply a step. It has kHeldWeights, the registers that it can spare
// for weights, and AddRow<kVectors>(sums, input, weight_at).

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_TILES_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_TILES_H_

#include "tools/kernels/simd/common.h"

namespace graphpress {

// Spreads the fetching of weights that are needed next over the tiles that come before.
template <typename Isa>
class Prefetcher {
 public:
  Prefetcher(const void* next, ptrdiff_t bytes, int rows)
      : next_(static_cast<const char*>(next)), bytes_per_row_(bytes ? int(bytes) / rows + 1 : 0) {}

  GRAPHPRESS_INLINE void Advance(int rows) {
    if (!bytes_per_row_) return;
    const char* line = next_;
    for (owed_ += rows * bytes_per_row_; line < owed_; line += 64) __builtin_prefetch(line, 0, 2);
    next_ = line;
  }

 private:
  const char *next_, *owed_ = next_;
  int bytes_per_row_;
};

// Some rows of the input, by some steps of a panel.
template <typename Isa>
struct Block {
  const uint8_t* input;
  ptrdiff_t stride;
  int rows;
  const typename Isa::Int* weights;
  int steps;
  // One row of sums to start each row from, or null to add to `sums`.
  const int32_t* initial_sums;
  typename Isa::Int* sums;  // [rows][vectors]
};

template <typename Isa, int kVectors>
struct Tiles {
  using Int = typename Isa::Int;
  static constexpr int kLanes = sizeof(Int) / 4;
  static constexpr int kTileRows = Least(6, Isa::kAccumulators / kVectors);

  // Moves both pointers on to the next step.
  template <typename Product, int kRows>
  static GRAPHPRESS_INLINE void AddStep(const uint8_t*& input, ptrdiff_t stride,
                                        const Int*& weights, Int* sums) {
    constexpr int kHeld = kRows == 1 ? 0 : Least(Product::kHeldWeights, kVectors);
    Int held[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kHeld; ++i) Isa::Pin(held[i] = weights[i]);
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto weight_at = [&](int i) __attribute__((always_inline)) {
        return i < kHeld ? held[i] : weights[i];
      };
      Product::template AddRow<kVectors>(sums + row * kVectors,
                                         Isa::BroadcastStep(input + row * stride), weight_at);
      // Or the compiler would load weights once, into registers that it does not have, and find
      // each row from the last with an instruction of its own.
      weights = Reread(weights), input = Reread(input);
    }
    weights += kVectors, input += kStepBytes;
  }

  // Sums rows [row, end) in tiles of kRows, and leaves the rest to shorter ones.
  template <typename Product, int kRows = kTileRows>
  static GRAPHPRESS_NOINLINE void Sum(const Block<Isa>& block, int row, int end,
                                      Prefetcher<Isa>& prefetcher) {
    const ptrdiff_t stride = block.stride;
    for (; row + kRows <= end; row += kRows) {
      prefetcher.Advance(kRows);
      Int sums[kRows * kVectors], *stored = block.sums + row * kVectors;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i] =
            block.initial_sums ? Isa::Load(block.initial_sums + i % kVectors * kLanes) : stored[i];
      }
      const uint8_t *input = block.input + row * stride, *last = input + block.steps * kStepBytes;
      const Int* weights = block.weights;
      do {
        AddStep<Product, kRows>(input, stride, weights, sums);
      } while (input != last);
      stored = Reread(stored);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) Isa::Store(stored + i, sums[i]);
    }
    if constexpr (kRows > 1) {
      if (row < end) Sum<Product, (kRows + 1) / 2>(block, row, end, prefetcher);
    }
  }
};

// The Product of an instruction that adds straight to its sums.
template <typename Int, void (*kDot)(Int&, Int, Int), int kHeld>
struct DotProduct {
  static constexpr int kHeldWeights = kHeld;

  template <int kVectors, typename WeightAt>
  static GRAPHPRESS_INLINE void AddRow(Int* sums, Int input, WeightAt weight_at) {
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) kDot(sums[i], input, weight_at(i));
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_TILES_H_
