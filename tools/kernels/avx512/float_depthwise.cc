// A vector is a whole cache line, so one vector of channels can go through all rows before the next
// starts. Its weights and inputs then stay in the first-level cache.

#include "tools/kernels/avx512/float_depthwise.h"

#include "tools/kernels/avx512/vectors.h"
#include "tools/kernels/simd/float_depthwise.h"

namespace graphpress {
namespace {

using Float = Vectors512::Float;
using Shared = FloatDepthwise<Float>;
constexpr int kLanes = 16;

// Any other curve takes a pass of its own.
Curve CurveInRegisters(const FloatDepthwiseTask& task) {
  const bool is_usual = task.curve == Curve::kHardSwish || task.curve == Curve::kFastSwish;
  return is_usual && task.gain == 1 ? task.curve : Curve::kNone;
}

template <int kTaps, int kStride, int kPixels, bool kHasFewChannels = false>
void RunTiles(const FloatDepthwiseTask& given) {
  const FloatDepthwiseTask task = given;  // A copy, which the stores cannot alias.
  const Curve curve = CurveInRegisters(task);
  const bool clamps = task.low >= -__FLT_MAX__ || task.high <= __FLT_MAX__;
  const int lanes = kHasFewChannels ? task.channels % kLanes : kLanes;
  const Float* block = reinterpret_cast<const Float*>(task.weights);
  for (int next = 0; next < task.channels; next += kLanes, block += task.block_vectors) {
    const ptrdiff_t channel = Least(next, task.channels - lanes);
    for (ptrdiff_t y = 0; y < task.row_count; ++y) {
      float* const output = task.output + y * task.pixels * task.channels + channel;
      Float total = {};
      // The last tile may overlap the one before it.
      for (int next_x = 0; next_x < task.pixels; next_x += kPixels) {
        const int x = Least(next_x, task.pixels - kPixels);
        Float sums[kPixels];
        Shared::SumTile<kTaps, kStride, kPixels>(
            {task, task.rows[y], x * kStride - task.pad_before}, channel, block, sums, lanes);
        if (curve == Curve::kHardSwish) {
          GRAPHPRESS_UNROLL
          for (Float& sum : sums) sum = CurveAt<Curve::kHardSwish>(sum, sum);
        } else if (curve == Curve::kFastSwish) {
          GRAPHPRESS_UNROLL
          for (Float& sum : sums) sum = CurveAt<Curve::kFastSwish>(sum, sum);
        } else if (clamps) {
          GRAPHPRESS_UNROLL
          for (Float& sum : sums) sum = AtLeast(AtMost(sum, task.high), task.low);
        }
        const bool overlaps = x < next_x;
        if (task.row_sums && !overlaps) {
          GRAPHPRESS_UNROLL
          for (const Float& sum : sums) total += sum;
        }
        Shared::StoreTile<kPixels>(sums, output + ptrdiff_t{x} * task.channels, task.channels,
                                   lanes);
      }
      for (ptrdiff_t x = task.pixels / kPixels * kPixels; task.row_sums && x < task.pixels; ++x) {
        total += Square<Float>::LoadUpTo(output + x * task.channels, lanes);
      }
      if (task.row_sums) {
        Square<Float>::StoreUpTo(task.row_sums + y * task.channels + channel, total, lanes);
      }
    }
  }
}

struct Tile {
  void (*run)(const FloatDepthwiseTask& task);
  int pixels;
};

template <int kTaps, int kStride>
constexpr Tile kTiles[5] = {{RunTiles<kTaps, kStride, 14>, 14},
                            {RunTiles<kTaps, kStride, 8>, 8},
                            {RunTiles<kTaps, kStride, 7>, 7},
                            {RunTiles<kTaps, kStride, 5>, 5},
                            {RunTiles<kTaps, kStride, 4>, 4}};

template <int kTaps, int kStride>
Tile TileFor(const FloatDepthwiseTask& task) {
  if (task.channels >= kLanes) return Shared::BestTile(kTiles<kTaps, kStride>, task.pixels);
  // So few channels come with large images, where any tile suits.
  constexpr Tile kMaskedTiles[] = {{RunTiles<kTaps, kStride, 8, true>, 8}};
  return Shared::BestTile(kMaskedTiles, task.pixels);
}

Tile ChooseTile(const FloatDepthwiseTask& task) {
  if (!Shared::SuitsTiles(task)) return {};
  if (task.taps == 3) return (task.stride == 1 ? TileFor<3, 1> : TileFor<3, 2>)(task);
  return (task.stride == 1 ? TileFor<5, 1> : TileFor<5, 2>)(task);
}

}  // namespace

inline namespace GRAPHPRESS_BUILD {

void Avx512FloatDepthwise(const FloatDepthwiseTask& task) {
  const Tile tile = ChooseTile(task);
  if (!tile.run) return Shared::RunAnyFilter(task);
  tile.run(task);
  if (task.curve == CurveInRegisters(task)) return;
  for (int row = 0; row < task.row_count; ++row) Shared::FinishRow(task, row);
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
