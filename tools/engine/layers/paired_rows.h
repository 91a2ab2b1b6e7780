// A block of a product's rows, made ready to take two steps in one multiply.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_PAIRED_ROWS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_PAIRED_ROWS_H_

#include "tools/kernels/pairing.h"

namespace graphpress {

// The block lies in scratch memory, where it lasts from one task to the next.
class PairedRows {
 public:
  PairedRows(const Kernels& kernels, const PairedFilter& filter, int outputs, int max_rows)
      : kernels_(kernels),
        filter_(filter),
        excess_share_(BreakEvenShare(outputs / float(kernels.gemm_tile.lanes))),
        // An odd count of lines spreads a tile's rows over the cache's sets.
        stride_(RoundUp(int64_t{filter.steps()} * kStepBytes, kCacheLineBytes) | kCacheLineBytes),
        row_bytes_(max_rows * stride_),
        tiles_(DivideUp(max_rows, kPairedTileRows)) {}

  size_t scratch_bytes() const {
    const int64_t excess =
        int64_t((tiles_ + 1) * filter_.steps() * excess_share_) + 2 * kSpareExcess;
    return RoundUp(row_bytes_ + tiles_ * sizeof(PairedTile) + excess * sizeof(ExcessStep),
                   kCacheLineBytes);
  }

  // False if the rows are too few, or have too many large inputs.
  bool Prepare(const Rows& rows, uint8_t* scratch) const {
    PairedTile* tiles = TilesIn(scratch);
    return rows.count >= kLeastPairedRows &&
           kernels_.pair_rows({rows, filter_.steps(), excess_share_, filter_.windows(), scratch,
                               stride_, tiles, reinterpret_cast<ExcessStep*>(tiles + tiles_)});
  }

  // Makes a task read what Prepare has left.
  void Substitute(GemmTask& task, int first_channel, uint8_t* scratch) const {
    task.input = {scratch, stride_, task.input.count};
    task.paired = {TilesIn(scratch), filter_.column_terms() + first_channel};
  }

 private:
  // The costs are cycles on a Zen 5, for one step of a tile.
  static float BreakEvenShare(float vectors) {
    constexpr float kSavedShare = 0.2, kClamping = 0.8, kListingExcess = 25;
    const float multiplying = vectors * kPairedTileRows / 2;
    return (kSavedShare * multiplying - kClamping) / (multiplying + kListingExcess);
  }

  PairedTile* TilesIn(uint8_t* scratch) const {
    return reinterpret_cast<PairedTile*>(scratch + row_bytes_);
  }

  const Kernels& kernels_;
  const PairedFilter& filter_;
  float excess_share_;
  ptrdiff_t stride_, row_bytes_, tiles_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_PAIRED_ROWS_H_
