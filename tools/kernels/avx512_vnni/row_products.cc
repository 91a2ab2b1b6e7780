// The tiles are small, so that one tile's multiplies overlap the last one's epilogue.

#include "tools/kernels/avx512_vnni/row_products.h"

#include "tools/kernels/avx512_vnni/float_results.h"
#include "tools/kernels/avx512_vnni/steps.h"

namespace graphpress {
namespace {

using Isa = Dots512;
using Int = Isa::Int;
constexpr int kLanes = 16;
constexpr int kTileRows[] = {8, 6, 4, 3};  // By the number of vectors.

template <Finish kFinish, int kVectors>
void Multiply(const GemmTask& task) {
  constexpr int kRows = kTileRows[kVectors - 1];
  const FloatResults<kFinish, kVectors> results(task.epilogue, task.panel.channels,
                                                task.output_stride);
  const uint8_t* const input = task.input.data;
  const Int* const panel = reinterpret_cast<const Int*>(task.panel.weights);
  const int32_t* const initial_sums = task.epilogue.initial_sums;
  const float* const scales = task.row_scales;
  const ptrdiff_t rows = task.input.count, stride = task.input.stride, steps = task.panel.steps;
  const int pace = Least(kVectors * sizeof(Int) / TileCount(rows, kRows) + 1, 64);
  Prefetcher ahead = {reinterpret_cast<const char*>(panel + steps * kVectors * task.prefetches),
                      pace * task.prefetches};
  // The last tile may overlap the one before it.
  for (ptrdiff_t next = 0; next < rows; next += kRows) {
    const ptrdiff_t first = next + kRows <= rows ? next : rows - kRows;
    const uint8_t* inputs[kRows];
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      inputs[row] = Reread(row ? inputs[row - 1] + stride : input + first * stride);
    }
    Int sums[kRows * kVectors];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i] = i < kVectors ? Isa::Load(Reread(initial_sums) + i * kLanes) : sums[i % kVectors];
    }
    const Int* weights = panel;
    ptrdiff_t at = 0;
    do {
      ahead.Fetch();
      TileSteps<uint8_t, kRows, kVectors>::AddOne(inputs, at, weights, sums);
      weights += kVectors;
    } while ((at += kStepBytes) != steps * kStepBytes);
    results.template Write<kRows, true>(sums, first, scales + first);
  }
}

template <Finish kFinish>
constexpr void (*kByVectors[])(const GemmTask&) = {Multiply<kFinish, 1>, Multiply<kFinish, 2>,
                                                   Multiply<kFinish, 3>, Multiply<kFinish, 4>};

}  // namespace

inline namespace GRAPHPRESS_BUILD {

bool VnniRowProduct(const GemmTask& task) {
  // Beyond the first-level cache, a whole panel needs taller tiles.
  constexpr int kMostSteps = 128;
  const int vectors = (task.panel.channels + kLanes - 1) / kLanes;
  if (!task.row_scales || task.paired.tiles || task.input.count < kTileRows[vectors - 1] ||
      (vectors == Isa::kGemmVectors && task.panel.steps > kMostSteps)) {
    return false;
  }
  static constexpr const decltype(kByVectors<Finish::kPlain>)* kByFinish[] = {
      &kByVectors<Finish::kPlain>,     &kByVectors<Finish::kClamp>,
      &kByVectors<Finish::kAdd>,       &kByVectors<Finish::kHardSwish>,
      &kByVectors<Finish::kFastSwish>, &kByVectors<Finish::kFastGelu>};
  const Finish finish = FinishOf(task.epilogue);
  if (finish == Finish::kOther) return false;
  (*kByFinish[int(finish)])[vectors - 1](task);
  return true;
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
