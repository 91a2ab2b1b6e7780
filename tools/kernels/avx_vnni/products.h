// Matrix products on AVX-VNNI, which skip steps of zeros and round their sums in registers.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_PRODUCTS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_PRODUCTS_H_

#include "tools/kernels/intrinsics.h"
#include "tools/kernels/simd/gemm.h"
#include "tools/kernels/simd/live_steps.h"

namespace graphpress {

template <typename Isa>
class AvxVnniProduct {
 public:
  static void Run(const GemmTask& task) {
    // Fewer vectors leave too few sums in a tile to hide the multiply's latency.
    const int vectors = TileCount(task.panel.channels, kLanes);
    if (vectors < 3) return SimdGemm<Isa>::Run(task);
    if (task.live.masks) return vectors == 3 ? RunBlocks<3, true>(task) : RunBlocks<4, true>(task);
    // A deeper panel must be cut into blocks that stay in the first-level cache.
    constexpr int kMostSteps = 256;
    if (vectors == 3 || task.panel.steps > kMostSteps) return SimdGemm<Isa>::Run(task);
    RunBlocks<4, false>(task);
  }

 private:
  using Int = typename Isa::Int;
  using Float = typename Isa::Float;
  static constexpr int kLanes = sizeof(Int) / 4;

  // How far the tiles have got.
  struct Progress {
    ptrdiff_t row;
    const StepMask* masks;
    Prefetcher ahead;
  };

  template <int kVectors, bool kSkips>
  static void RunBlocks(const GemmTask& task) {
    const Panel& panel = task.panel;
    const int count = task.input.count, step_bytes = kVectors * sizeof(Int);
    const float fetches = TileCount(count, kSparseTileRows) * (kSkips ? task.live.share : 1);
    Progress progress = {
        0,
        task.live.masks,
        {reinterpret_cast<const char*>(panel.weights) + ptrdiff_t{panel.steps} * step_bytes,
         task.prefetches ? Least(step_bytes / (fetches + 0.1f) + 1, 64) : 0}};
    if constexpr (kVectors == 4) {
      if (RoundsPlainly(task.epilogue) && panel.channels == kVectors * kLanes)
        return SumRows<kVectors, kSkips, true>(task, count, progress, nullptr);
    }
    // The last block is long enough to hold all the short tiles.
    constexpr int kBlockRows = 16 * kSparseTileRows, kSlack = 2 * kSparseTileRows;
    Int sums[(kBlockRows + kSlack) * kVectors];
    for (int row = 0, rows; row < count; row += rows) {
      rows = count - row > kBlockRows + kSlack ? kBlockRows : count - row;
      SumRows<kVectors, kSkips, false>(task, rows, progress, sums);
      EpilogueWriter<Isa, kVectors>::Run(
          sums, rows, task.epilogue,
          {0, panel.channels, row * task.output_stride, task.output_stride,
           task.row_scales ? task.row_scales + row : nullptr});
    }
  }

  template <int kVectors, int kRows>
  static GRAPHPRESS_INLINE void AddAnyStep(const uint8_t* const* inputs, ptrdiff_t at,
                                           const Int* weights, Int* sums) {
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

  // Twelve sums, three rows' codes and one vector of weights fill the registers. GCC would spill
  // some.
  template <int kVectors, int kRows>
  static GRAPHPRESS_INLINE void AddStep(const uint8_t* const* inputs, ptrdiff_t at,
                                        const Int* weights, Int* sums) {
    if constexpr (kVectors * kRows < Isa::kAccumulators) {
      AddAnyStep<kVectors, kRows>(inputs, at, weights, sums);
    } else {
      // clang-format off
#define GRAPHPRESS_COLUMN(offset, a, b, c) \
      "vmovdqa " #offset "(%16), %%ymm15;" \
      "%{vex%} vpdpbusd %%ymm15, %%ymm12, %" #a ";" \
      "%{vex%} vpdpbusd %%ymm15, %%ymm13, %" #b ";" \
      "%{vex%} vpdpbusd %%ymm15, %%ymm14, %" #c ";"
      GRAPHPRESS_ASM((AddAnyStep<kVectors, kRows>(inputs, at, weights, sums)),
          "vbroadcastss (%12, %15), %%ymm12;"
          "vbroadcastss (%13, %15), %%ymm13;"
          "vbroadcastss (%14, %15), %%ymm14;"
          GRAPHPRESS_COLUMN(0, 0, 4, 8) GRAPHPRESS_COLUMN(32, 1, 5, 9)
          GRAPHPRESS_COLUMN(64, 2, 6, 10) GRAPHPRESS_COLUMN(96, 3, 7, 11)
          : "+x"(sums[0]), "+x"(sums[1]), "+x"(sums[2]), "+x"(sums[3]),
            "+x"(sums[4]), "+x"(sums[5]), "+x"(sums[6]), "+x"(sums[7]),
            "+x"(sums[8]), "+x"(sums[9]), "+x"(sums[10]), "+x"(sums[11])
          : "r"(inputs[0]), "r"(inputs[1]), "r"(inputs[2]), "r"(at), "r"(weights)
          : "xmm12", "xmm13", "xmm14", "xmm15");
#undef GRAPHPRESS_COLUMN
      // clang-format on
    }
  }

  template <int kVectors, int kRows>
  static GRAPHPRESS_INLINE void AddAllSteps(const uint8_t* const* inputs, ptrdiff_t steps,
                                            const Int* weights, Prefetcher& ahead, Int* sums) {
    ptrdiff_t at = 0;
    do {
      ahead.Fetch();
      AddStep<kVectors, kRows>(inputs, at, weights, sums);
      weights += kVectors;
    } while ((at += kStepBytes) != steps * kStepBytes);
  }

  // For whole panels. It has no branches, because the compiler would spill the sums around them.
  template <int kRows, bool kHasResidual, bool kClamps>
  static GRAPHPRESS_INLINE void Round(const GemmTask& task, ptrdiff_t first_row, Int* sums) {
    const Epilogue& epilogue = task.epilogue;
    GRAPHPRESS_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Float multiplier = Isa::LoadFloats(epilogue.multipliers + i * kLanes);
      const Float offset = Isa::LoadFloats(epilogue.offsets + i * kLanes);
      GRAPHPRESS_UNROLL
      for (int at = i; at < kRows * 4; at += 4)
        Isa::Pin(sums[at] = Int(Isa::ToFloat(sums[at]) * multiplier + offset));
    }
    const ptrdiff_t stride = task.output_stride;
    uint8_t* output = static_cast<uint8_t*>(epilogue.output.data) + first_row * stride;
    const uint8_t* residual = kHasResidual ? epilogue.residual + first_row * stride : nullptr;
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      Float values[4];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        values[i] = Float(sums[row * 4 + i]);
        if (!kHasResidual) continue;
        values[i] += Isa::ToFloat(Isa::LoadWidened(residual + row * stride + i * kLanes)) *
                     epilogue.residual_multiplier;
      }
      Int codes = RoundAndPack<Isa>(values);
      if (kClamps) {
        codes = Isa::MinCodes(Isa::MaxCodes(codes, Isa::SplatCode(epilogue.low_code)),
                              Isa::SplatCode(epilogue.high_code));
      }
      Isa::StoreUnaligned(output + row * stride, codes);
    }
  }

  template <int kVectors, bool kSkips, bool kRounds, int kRows = kSparseTileRows>
  static GRAPHPRESS_NOINLINE void SumRows(const GemmTask& task, int rows, Progress& progress,
                                          Int* stored) {
    ptrdiff_t row = progress.row;
    const StepMask* masks = progress.masks;
    Prefetcher ahead = progress.ahead;
    const Int* weights = reinterpret_cast<const Int*>(task.panel.weights);
    const bool clamps = ClampsCodes(task.epilogue);
    const int full_tiles = rows - TileCount(rows, kRows) * (kRows - 1);
    for (int tiles = full_tiles; tiles > 0; --tiles, rows -= kRows, row += kRows) {
      const uint8_t* inputs[kRows];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows; ++i)
        inputs[i] = Reread(i ? inputs[i - 1] + task.input.stride
                             : task.input.data + row * task.input.stride);
      Int sums[kRows * kVectors];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows * kVectors; ++i) {
        sums[i] = Isa::Load(task.epilogue.initial_sums + i % kVectors * kLanes);
      }
      if constexpr (kSkips) {
        ForEachLiveStep<Isa, kRows, kVectors>(
            masks, inputs, weights,
            [&](const uint8_t* const* starts, size_t at, const Int* step) GRAPHPRESS_INLINE_LAMBDA {
              ahead.Fetch();
              AddStep<kVectors, kRows>(starts, at, step, sums);
            });
      } else {
        AddAllSteps<kVectors, kRows>(inputs, task.panel.steps, weights, ahead, sums);
      }
      if constexpr (!kRounds) {
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRows * kVectors; ++i) Isa::Store(stored++, sums[i]);
      } else if (task.epilogue.residual) {
        Round<kRows, true, true>(*Reread(&task), row, sums);
      } else if (clamps) {
        Round<kRows, false, true>(*Reread(&task), row, sums);
      } else {
        Round<kRows, false, false>(*Reread(&task), row, sums);
      }
    }
    progress = {row, masks, ahead};
    if constexpr (kRows > 1) {
      if (rows) SumRows<kVectors, kSkips, kRounds, kRows - 1>(task, rows, progress, stored);
    }
  }
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX_VNNI_PRODUCTS_H_
