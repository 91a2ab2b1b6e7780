// A 3x3 convolution by Winograd's transform. The rows of its products are tiles of 4x4 pixels.

#include "tools/engine/layers/convolution_executions.h"
#include "tools/engine/layers/tiling.h"
#include "tools/kernels/cpu.h"

namespace graphpress {
namespace {

constexpr int kLeastBlockTiles = 12;
constexpr int kTileMultiple = 6;
// To transform one vector of one tile: of int16 inputs, and of int32 products.
constexpr float kInputCycles = 100, kOutputCycles = 110;

int64_t TilesAlong(const Axis& axis) { return DivideUp(axis.output, kWinogradOutputs); }
int64_t TileCount(const Window& window) {
  return window.batch * TilesAlong(window.y) * TilesAlong(window.x);
}

int64_t PackedWeights(const ConvolutionJob& job) {
  return kWinogradPlanes * RoundUp(job.window.channels, 2) *
         RoundUp(job.outputs, job.kernels.gemm_tile.lanes);
}

// Of one tile in one plane.
int64_t InputBytes(const ConvolutionJob& job) {
  return RoundUp(job.window.channels * sizeof(int16_t), kCacheLineBytes);
}
int64_t ProductBytes(const ConvolutionJob& job) {
  return job.kernels.gemm_tile.lanes * job.kernels.gemm_tile.vectors * sizeof(int32_t);
}

Tiling TilingOf(const ConvolutionJob& job, float cycles, int threads) {
  const int64_t weight_bytes = PackedWeights(job) * sizeof(int16_t);
  // Weights that come from afar need enough tiles to hide behind.
  const int hiding_tiles = job.kernels.rates.words * sizeof(int16_t) / kStreamedBytesPerCycle;
  const int least_tiles = weight_bytes > SecondLevelCacheBytes() / 2
                              ? std::max(hiding_tiles, kLeastBlockTiles)
                              : kLeastBlockTiles;
  return Tiling({TileCount(job.window), kWinogradPlanes * (InputBytes(job) + ProductBytes(job)),
                 static_cast<int>(job.filter.panels().size()), weight_bytes, cycles, least_tiles,
                 kTileMultiple, /*has_costly_rows=*/true},
                threads);
}

class WinogradExecution {
 public:
  WinogradExecution(ConvolutionJob job, const WinogradFilter& filter)
      : job_(std::move(job)),
        filter_(filter),
        stride_(InputBytes(job_)),
        product_bytes_(ProductBytes(job_)),
        tiling_(TilingOf(job_, WinogradCycles(job_), job_.threads)),
        // An odd count of lines spreads the planes over the cache's sets.
        plane_bytes_(tiling_.max_rows() * stride_ | kCacheLineBytes),
        tile_bytes_(RoundUp(tiling_.max_rows() * sizeof(WinogradTile), kCacheLineBytes)),
        padding_(job_.window.channels + kOverreadBytes) {}

  size_t scratch_bytes() const {
    return Tiling::ScratchBytes(
        tile_bytes_ + kWinogradPlanes * (plane_bytes_ + (tiling_.max_rows() + 1) * product_bytes_));
  }

  void operator()(const Workers& workers) {
    const Epilogue epilogue = job_.epilogue.Current();
    const uint8_t zero_point = job_.epilogue.input_zero_point();
    if (padding_[0] != zero_point) std::fill(padding_.begin(), padding_.end(), zero_point);
    tiling_.ForEach(workers, [&](const Tiling::Task& task, int& prepared, uint8_t* scratch) {
      const auto tiles = reinterpret_cast<WinogradTile*>(scratch);
      uint8_t* planes = scratch + tile_bytes_;
      for (int i = 0; prepared < 0 && i < task.rows; ++i) {
        tiles[i] = TransformTile(task.first_row + i, planes + i * stride_);
      }
      prepared = 0;
      for (int i = task.first_panel; i < task.end_panel; ++i) {
        const PackedFilter::PlacedPanel& placed = job_.filter.panels()[i];
        const int channel = placed.first_channel;
        job_.kernels.winograd({{planes, stride_, task.rows},
                               plane_bytes_,
                               tiles,
                               placed.panel.channels,
                               filter_.steps(),
                               filter_.PanelWeights(channel),
                               filter_.ColumnTerms(channel),
                               planes + kWinogradPlanes * plane_bytes_,
                               Advance(epilogue, channel, channel),
                               job_.outputs,
                               ptrdiff_t{job_.window.x.output} * job_.outputs});
      }
    });
  }

 private:
  WinogradTile TransformTile(int index, uint8_t* row) const {
    const Axis &down = job_.window.y, &across = job_.window.x;
    const int columns = TilesAlong(across), rows = TilesAlong(down),
              channels = job_.window.channels;
    const int left = index % columns * kWinogradOutputs,
              top = index / columns % rows * kWinogradOutputs;
    const ptrdiff_t image = index / columns / rows;
    const int first_y = down.FirstInput(top), first_x = across.FirstInput(left);
    const uint8_t *input = job_.input.As<uint8_t>(), *pixels[kWinogradPlanes];
    const auto locate = [&](const bool is_within) __attribute__((always_inline)) {
      for (int i = 0, y = first_y; i < kWinogradInputs; ++i, ++y) {
        for (int j = 0, x = first_x; j < kWinogradInputs; ++j, ++x) {
          const bool is_inside =
              is_within || (y >= 0 && y < down.input && x >= 0 && x < across.input);
          pixels[i * kWinogradInputs + j] =
              is_inside ? input + ((image * down.input + y) * across.input + x) * channels
                        : padding_.data();
        }
      }
    };
    // Most tiles need no test for each pixel.
    const bool is_within = first_y >= 0 && first_y <= down.input - kWinogradInputs &&
                           first_x >= 0 && first_x <= across.input - kWinogradInputs;
    is_within ? locate(true) : locate(false);
    job_.kernels.winograd_input(pixels, channels, row, plane_bytes_);
    return {((image * down.output + top) * across.output + left) * job_.outputs,
            std::min(kWinogradOutputs, down.output - top),
            std::min(kWinogradOutputs, across.output - left)};
  }

  ConvolutionJob job_;
  const WinogradFilter& filter_;
  ptrdiff_t stride_, product_bytes_;
  Tiling tiling_;
  ptrdiff_t plane_bytes_, tile_bytes_;
  std::vector<uint8_t> padding_;
};

}  // namespace

float WinogradCycles(const ConvolutionJob& job) {
  const int lanes = job.kernels.gemm_tile.lanes;
  const float tiles = TileCount(job.window), weights = PackedWeights(job);
  const float transforms = DivideUp(job.window.channels, 2 * lanes) * kInputCycles +
                           DivideUp(job.outputs, lanes) * kOutputCycles;
  const float streamed_bytes = TilingOf(job, 0, 1).weight_passes() * weights * sizeof(int16_t);
  return tiles * transforms * job.kernels.rates.vector_cost +
         std::max(tiles * weights / job.kernels.rates.words,
                  streamed_bytes / kStreamedBytesPerCycle);
}

Execution MakeWinogradExecution(ConvolutionJob job) {
  const WinogradFilter& filter = job.winograd_filter();
  WinogradExecution execution(std::move(job), filter);
  const size_t scratch_bytes = execution.scratch_bytes();
  return {std::move(execution), scratch_bytes};
}

}  // namespace graphpress
