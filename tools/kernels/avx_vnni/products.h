// Matrix products on AVX-VNNI that skip steps of zeros.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_PRODUCTS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_PRODUCTS_H_

#include "tools/kernels/simd/gemm.h"
#include "tools/kernels/simd/live_steps.h"

namespace graphpress {

template <typename Isa>
class SkippingGemm {
 public:
  static void Run(const GemmTask& task) {
    // Fewer vectors leave too few sums in a tile to hide the multiply's latency.
    const int vectors = TileCount(task.panel.channels, kLanes);
    if (!task.live.masks || vectors < 3) return SimdGemm<Isa>::Run(task);
    vectors == 3 ? RunBlocks<3>(task) : RunBlocks<4>(task);
  }

 private:
  using Int = typename Isa::Int;
  static constexpr int kLanes = sizeof(Int) / 4;

  template <int kVectors>
  static void RunBlocks(const GemmTask& task) {
    // The last block is long enough to hold all the short tiles.
    constexpr int kBlockRows = 16 * kSparseTileRows, kSlack = 2 * kSparseTileRows;
    Int sums[(kBlockRows + kSlack) * kVectors];
    const Panel& panel = task.panel;
    const int count = task.input.count, step_bytes = kVectors * sizeof(Int);
    const float pace = step_bytes / (TileCount(count, kSparseTileRows) * task.live.share + 0.1f);
    Prefetcher ahead = {
        reinterpret_cast<const char*>(panel.weights) + ptrdiff_t{panel.steps} * step_bytes,
        task.prefetches ? Least(pace + 1, 64) : 0};
    const StepMask* masks = task.live.masks;
    for (int row = 0, rows; row < count; row += rows) {
      rows = count - row > kBlockRows + kSlack ? kBlockRows : count - row;
      SumRows<kVectors>(task, task.input.data + row * task.input.stride, rows, masks, ahead, sums);
      EpilogueWriter<Isa, kVectors>::Run(
          sums, rows, task.epilogue,
          {0, panel.channels, row * task.output_stride, task.output_stride});
    }
  }

  // Twelve sums, three rows' codes and one vector of weights fill the registers.
  template <int kVectors, int kRows>
  static GRAPHPRESS_INLINE void AddStep(const uint8_t* const* inputs, size_t at, const Int* weights,
                                        Int* sums) {
    Int codes[kRows];
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) codes[row] = Isa::BroadcastStep(inputs[row] + at);
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i) {
      Int held = weights[i];
      Isa::Pin(held);
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row)
        Isa::DotBytes(sums[row * kVectors + i], codes[row], held);
      Isa::Pin(held);
    }
  }

  template <int kVectors, int kRows = kSparseTileRows>
  static GRAPHPRESS_NOINLINE void SumRows(const GemmTask& task, const uint8_t* input, int rows,
                                          const StepMask*& masks, Prefetcher& prefetcher,
                                          Int* stored) {
    Prefetcher ahead = prefetcher;
    const int full_tiles = rows - TileCount(rows, kRows) * (kRows - 1);
    for (int tiles = full_tiles; tiles > 0; --tiles, rows -= kRows, stored += kRows * kVectors) {
      const uint8_t* inputs[kRows];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows; ++i, input += task.input.stride) inputs[i] = input;
      Int sums[kRows * kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i] = Isa::Load(task.epilogue.initial_sums + i % kVectors * kLanes);
      }
      ForEachLiveStep<Isa, kRows, kVectors>(
          masks, inputs, reinterpret_cast<const Int*>(task.panel.weights),
          [&](const uint8_t* const* starts, size_t at, const Int* weights)
              GRAPHPRESS_INLINE_LAMBDA {
                ahead.Fetch();
                AddStep<kVectors, kRows>(starts, at, weights, sums);
              });
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) Isa::Store(stored + i, sums[i]);
    }
    prefetcher.next = ahead.next;
    if constexpr (kRows > 1) {
      if (rows) SumRows<kVectors, kRows - 1>(task, input, rows, masks, prefetcher, stored);
    }
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_PRODUCTS_H_
