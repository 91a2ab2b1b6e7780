// A block of a tensor that starts where the call says, and a part of it that an attribute names.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_BLOCKS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_BLOCKS_H_

#include "tools/engine/layers/layer.h"

namespace graphpress {

// What is left of a tensor when some axes are fixed at one index each.
struct Part {
  // `indices` has one for each axis, which is -1 to keep it. If empty, it keeps all.
  Part(const Shape& whole, const Shape& indices);

  Shape shape, strides;
  int64_t first = 0;
};

// The runs of adjacent elements that make up a block of a part.
class BlockRuns {
 public:
  // Throws unless the block fits, and `starts` has an integer for each axis.
  BlockRuns(const Part& part, const Shape& block, const Tensor& starts);

  // Calls copy(place in the whole, place in the block, length). As in XLA, each start is clamped
  // so that the block fits.
  template <typename Copy>
  void ForEach(const Tensor& starts, const Copy& copy) const {
    const int64_t first = size_ ? FirstPlace(starts) : 0;
    for (int64_t i = 0; i < size_; i += length_) copy(first + OffsetOfRun(i / length_), i, length_);
  }

 private:
  int64_t FirstPlace(const Tensor& starts) const;
  int64_t OffsetOfRun(int64_t run) const;

  Part part_;
  Shape block_;
  int64_t size_, length_ = 1;
  size_t outer_axes_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_BLOCKS_H_
