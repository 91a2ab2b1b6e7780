// The register-tiled loop under every matrix product.
//
// A `Product` is one way to multiply a step. It has kHeldWeights, the registers that it can spare
// for weights, and AddRow<kVectors>(sums, input, weight_at).

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_TILES_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_TILES_H_

#include "tools/kernels/simd/common.h"

namespace graphpress {

constexpr int TileCount(int rows, int tile_rows) { return (rows + tile_rows - 1) / tile_rows; }

// Fetches the weights that are needed next, a little with each pair of steps. In bursts, prefetches
// would wait for each other and stall the multiplies.
struct Prefetcher {
  // How many bytes to prefetch with each pair of steps, so that `rows` rows prefetch as many
  // weights as they use.
  static GRAPHPRESS_INLINE ptrdiff_t Pace(int step_bytes, int tile_rows, int rows) {
    return Least(2 * step_bytes * tile_rows / rows + 1, 64);
  }

  template <int kTimes = 1>
  GRAPHPRESS_INLINE void Fetch() {
    __builtin_prefetch(next, 0, 2);
    next = Reread(next + pace);
    if constexpr (kTimes > 1) Fetch<kTimes - 1>();
  }

  const char* next;
  ptrdiff_t pace;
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

  // row_at(i) gives row i's input.
  template <typename Product, int kRows, typename RowAt>
  static GRAPHPRESS_INLINE void AddStepOf(RowAt row_at, const Int*& weights, Int* sums, int step) {
    constexpr int kHeld = kRows == 1 ? 0 : Least(Product::kHeldWeights, kVectors);
    Int held[kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kHeld; ++i) Isa::Pin(held[i] = weights[step * kVectors + i]);
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const auto weight_at = [&](int i) __attribute__((always_inline)) {
        return i < kHeld ? held[i] : weights[step * kVectors + i];
      };
      Product::template AddRow<kVectors>(
          sums + row * kVectors, Isa::BroadcastStep(row_at(row) + step * kStepBytes), weight_at);
      // Stops the compiler from holding the weights in registers, of which it has too few.
      weights = Reread(weights);
    }
  }

  template <typename Product, int kRows>
  static GRAPHPRESS_INLINE void AddStep(const uint8_t*& input, ptrdiff_t stride,
                                        const Int*& weights, Int* sums, int step) {
    // Rereading stops the compiler from spending an instruction on each row's address.
    const auto row_at = [&](int row) GRAPHPRESS_INLINE_LAMBDA {
      return (input = Reread(input)) + row * stride;
    };
    AddStepOf<Product, kRows>(row_at, weights, sums, step);
  }

  // Takes the steps up to `last`, two at a time, with kFetches prefetches for each two.
  template <typename Product, int kRows, int kFetches = 1>
  static GRAPHPRESS_INLINE void AddSteps(const uint8_t*& input, const uint8_t* last,
                                         ptrdiff_t stride, const Int*& weights, Int* sums,
                                         Prefetcher& ahead) {
    if ((last - input) & kStepBytes) {
      AddStep<Product, kRows>(input, stride, weights, sums, 0);
      input += kStepBytes, weights += kVectors;
    }
    for (; input != last; input += 2 * kStepBytes, weights += 2 * kVectors) {
      ahead.Fetch<kFetches>();
      AddStep<Product, kRows>(input, stride, weights, sums, 0);
      AddStep<Product, kRows>(input, stride, weights, sums, 1);
    }
  }

  // Sums rows [row, end) in tiles of kRows, and leaves the rest to shorter ones.
  template <typename Product, int kRows = kTileRows, int kFetches = 1>
  static GRAPHPRESS_NOINLINE void Sum(const Block<Isa>& block, int row, int end,
                                      Prefetcher& prefetcher) {
    const ptrdiff_t stride = block.stride;
    Prefetcher ahead = {prefetcher.next, prefetcher.pace};
    for (; row + kRows <= end; row += kRows) {
      Int sums[kRows * kVectors], *stored = block.sums + row * kVectors;
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i] =
            block.initial_sums ? Isa::Load(block.initial_sums + i % kVectors * kLanes) : stored[i];
      }
      const uint8_t *input = block.input + row * stride, *last = input + block.steps * kStepBytes;
      const Int* weights = block.weights;
      AddSteps<Product, kRows, kFetches>(input, last, stride, weights, sums, ahead);
      stored = Reread(stored);
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) Isa::Store(stored + i, sums[i]);
    }
    prefetcher.next = ahead.next;
    if constexpr (kRows > 1) {
      if (row < end) Sum<Product, (kRows + 1) / 2, kFetches>(block, row, end, prefetcher);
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
