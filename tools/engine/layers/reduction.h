// Sums, products and extremes along adjacent axes of floats, doubles or int64s.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_REDUCTION_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_REDUCTION_H_

#include "tools/engine/layers/layer.h"

namespace graphpress {

enum class Reduction { kSum, kProduct, kMax, kMin };

// A tensor as [outer][length][inner], where `length` stands for the axes [first, end).
struct AxisGroup {
  AxisGroup(const Shape& shape, int first, int end)
      : outer(ElementCount({shape.begin(), shape.begin() + first})),
        length(ElementCount({shape.begin() + first, shape.begin() + end})),
        inner(ElementCount({shape.begin() + end, shape.end()})) {}

  int64_t outer, length, inner;
};

// Reduces the block of one outer index. A sum is then divided by `divisor`.
void ReduceBlock(Reduction kind, const AxisGroup& group, int64_t divisor, const Tensor& input,
                 int64_t outer_index, const Tensor& output);

// Such a sum or extreme of floats, over a group that is not empty and has an axis on either side.
// `result` starts with the input's first axis, whose size may change.
std::unique_ptr<Layer> MakePixelReduction(const Kernels& kernels, Reduction kind,
                                          const AxisGroup& group, int64_t divisor,
                                          const Shape& result);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_REDUCTION_H_
