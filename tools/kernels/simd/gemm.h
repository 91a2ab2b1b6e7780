// The blocking of a matrix product, which all instruction sets share.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_GEMM_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_GEMM_H_

#include "tools/kernels/simd/gemv.h"
#include "tools/kernels/simd/tiles.h"

namespace graphpress {

// Leftover rows that would not fill an AMX tile join the last block.
constexpr int kSlackRows = 15;
static GRAPHPRESS_INLINE int RowsOfBlock(int left, int block_rows) {
  return left > block_rows + kSlackRows ? block_rows : left;
}

template <typename Isa>
class SimdGemm {
 public:
  template <int kVectors = Isa::kGemmVectors>
  static void Run(const GemmTask& task) {
    const Panel& panel = task.panel;
    if constexpr (kVectors > 1) {
      if (panel.channels <= (kVectors - 1) * kLanes) return Run<kVectors - 1>(task);
    }
    // A block's sums and weights stay in the first-level cache while all its rows are multiplied.
    Int sums[(Isa::kBlockRows + kSlackRows) * kVectors];
    const Int* weights = reinterpret_cast<const Int*>(panel.weights);
    const int steps = panel.steps, step_bytes = kVectors * sizeof(Int);
    const ptrdiff_t pace = Prefetcher::Pace(step_bytes, Tiles<Isa, kVectors>::kTileRows,
                                            Least(task.input.count, Isa::kBlockRows));
    for (int row = 0, rows; row < task.input.count; row += rows) {
      rows = RowsOfBlock(task.input.count - row, Isa::kBlockRows);
      const uint8_t* input = task.input.data + row * task.input.stride;
      for (int step = 0; step < steps; step += Isa::kBlockSteps) {
        const int end = Least(steps - step, Isa::kBlockSteps) + step;
        // The first rows prefetch this panel's next steps, and the last rows the next panel.
        const bool fetches = end == steps ? row + rows == task.input.count : row == 0;
        Prefetcher prefetcher = {reinterpret_cast<const char*>(weights), 0};
        if (task.prefetches && fetches)
          prefetcher = {prefetcher.next + ptrdiff_t{end} * step_bytes, pace};
        Isa::template SumBlock<kVectors>({input + step * kStepBytes, task.input.stride, rows,
                                          weights + ptrdiff_t{step} * kVectors, end - step,
                                          step ? nullptr : task.epilogue.initial_sums, sums},
                                         task, row, prefetcher);
      }
      for (int i = 0; i < panel.extra_steps; ++i) {
        Prefetcher idle = {reinterpret_cast<const char*>(weights), 0};
        Tiles<Isa, kVectors>::template Sum<typename Isa::ByteProduct>(
            {input + panel.extra_step_ids[i] * kStepBytes, task.input.stride, rows,
             reinterpret_cast<const Int*>(panel.extra_weights) + i * kVectors, 1, nullptr, sums},
            0, rows, idle);
      }
      EpilogueWriter<Isa, kVectors>::Run(
          sums, rows, task.epilogue,
          {0, panel.channels, row * task.output_stride, task.output_stride,
           task.row_scales ? task.row_scales + row : nullptr});
    }
  }

  static void RunRow(const GemmTask& task) {
    const Panel& panel = task.panel;
    if (panel.channels <= (Isa::kGemmVectors - 1) * kLanes || panel.extra_steps) return Run(task);
    // Memory delivers several streams of weights sooner than one, but a core's own cache does not.
    task.prefetches ? MultiplyRow<Isa, 4, false>(task) : MultiplyRow<Isa, 1, true>(task);
  }

 private:
  using Int = typename Isa::Int;
  static constexpr int kLanes = sizeof(Int) / 4;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_GEMM_H_
