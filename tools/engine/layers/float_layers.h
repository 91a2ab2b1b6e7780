// The float layers that slide a window. Each is made for one input shape, over shared weights.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_LAYERS_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_LAYERS_H_

#include <cmath>

#include "tools/engine/layers/constant.h"
#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/window.h"

namespace graphpress {

// The ops that are fused into a float layer's epilogue. A residual is the layer's second input.
struct FusedOps {
  // In the order in which they are applied.
  enum Stage { kNone, kMultiply, kOffset, kResidual, kClamp };

  FusedOps(int64_t channels, bool is_exact)
      : is_exact(is_exact),
        multipliers(channels + kOverreadBytes, 1),
        offsets(multipliers.size()) {}

  FloatEpilogue For(const Inputs& inputs, const Tensor& output) const {
    const float* residual = inputs.size() > 1 ? inputs[1]->As<float>() : nullptr;
    return {multipliers.data(), offsets.data(), residual,
            bounds.low,         bounds.high,    output.As<float>()};
  }

  // Whether results must have the bits that TensorFlow's separate ops give. Those of a sum of
  // products never do, so there any chain of factors and offsets can become one.
  bool is_exact;
  Stage stage = kNone;
  Table<float> multipliers, offsets;
  Range bounds = {-INFINITY, INFINITY};
};

inline FloatEpilogue Advance(FloatEpilogue epilogue, int channels, ptrdiff_t elements) {
  epilogue.multipliers += channels, epilogue.offsets += channels, epilogue.output += elements;
  if (epilogue.residual) epilogue.residual += elements;
  return epilogue;
}

class FloatLayer : public Layer {
 public:
  FusedOps& fused_ops() { return fused_ops_; }

 protected:
  FloatLayer(int64_t channels, bool is_exact) : fused_ops_(channels, is_exact) {}

  static Execution Overreading(Execution execution) {
    execution.overreads_floats = true;
    return execution;
  }

  FusedOps fused_ops_;
};

// Float weights, seen as [height, width, inputs of a group, outputs].
struct FloatFilter {
  SharedConstant values;
  Shape shape;
  bool is_transposed = false;  // They lie as [outputs][all the rest].
};

// A matrix product is a pointwise window whose `result` has another shape.
std::unique_ptr<FloatLayer> MakeFloatConvolution(const Kernels& kernels, const Window& window,
                                                 const FloatFilter& filter, const Shape& result);

// `filter` has a weight for each tap and channel.
std::unique_ptr<FloatLayer> MakeFloatDepthwise(const Kernels& kernels, const Window& window,
                                               SharedConstant filter);

std::unique_ptr<FloatLayer> MakeFloatPool(const Kernels& kernels, const Window& window,
                                          bool averages);

// An epilogue and nothing else. It takes any shape with these channels.
std::unique_ptr<FloatLayer> MakeFloatEpilogue(const Kernels& kernels, int64_t channels);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_FLOAT_LAYERS_H_
