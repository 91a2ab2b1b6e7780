// A matrix product on packed rows, and the table of an ARM path.
//
// Rows are packed in groups of one tile, so that a tile reads just two streams, inputs and weights,
// each in order. That is what ARM's prefetchers follow.

#ifndef GRAPHPRESS_TOOLS_KERNELS_ARM_GEMM_H_
#define GRAPHPRESS_TOOLS_KERNELS_ARM_GEMM_H_

#include "tools/kernels/arm/pipeline.h"
#include "tools/kernels/simd/table.h"

namespace graphpress {
namespace {

template <typename Isa>
class PackedGemm {
 public:
  // The last group is filled with copies of the last row. Bytes written past the end of a group are
  // overwritten by the next group.
  static void PackRows(const Rows& input, int steps, uint8_t* packed) {
    const ptrdiff_t row_bytes = ChunksOf(steps) * kChunkBytes;
    for (int row = 0; row < input.count; row += kRows, packed += kRows * row_bytes) {
      const uint8_t* from[kRows];
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kRows; ++i) {
        from[i] = input.data + Least(row + i, input.count - 1) * input.stride;
      }
      for (ptrdiff_t at = 0; at < row_bytes; at += sizeof(Int)) {
        Int codes[kRows];
        GRAPHPRESS_UNROLL
        for (int i = 0; i < kRows; ++i) codes[i] = Isa::LoadSigned(from[i] + at);
        Isa::Interleave(codes, packed + at * kRows);
      }
    }
  }

  template <int kVectors = Isa::kGemmVectors>
  static void Run(const GemmTask& task) {
    const Panel& panel = task.panel;
    if constexpr (kVectors > 2) {
      if (panel.channels <= 2 * kLanes) return Run<2>(task);
    }
    Int sums[kBlockRows * kVectors];
    for (int row = 0; row < task.input.count; row += kBlockRows) {
      const int rows = Least(task.input.count - row, kBlockRows);
      Isa::template SumRows<kVectors>(
          {task.input.data + row * task.input.stride, task.input.stride, rows}, panel,
          task.epilogue.initial_sums, sums);
      EpilogueWriter<Isa, kVectors>::Run(
          sums, rows, task.epilogue,
          {0, panel.channels, row * task.output_stride, task.output_stride,
           task.row_scales ? task.row_scales + row : nullptr});
    }
  }

 private:
  using Int = typename Isa::Int;
  static constexpr int kLanes = sizeof(Int) / 4, kRows = Isa::kGemmRows, kBlockRows = 96;
  static_assert(kBlockRows % kRows == 0);
};

template <typename Isa>
constexpr Kernels ArmKernelTable(const char* name) {
  Kernels kernels = CommonKernels<Isa>(name);
  kernels.gemm_tile = {Isa::kGemmRows, 8, Isa::kGemmVectors / 2, kChunkBytes / kStepBytes,
                       Isa::kLaneDepth};
  kernels.gemm = PackedGemm<Isa>::template Run<>;
  kernels.pack_rows = PackedGemm<Isa>::PackRows;
  if constexpr (Isa::kTapsPerLane == 4) kernels.narrow_groups = NarrowGroups<Isa>::Run;
  return kernels;
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_ARM_GEMM_H_
