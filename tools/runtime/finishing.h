// The last steps of a float layer, into which the nodes after it are fused.

#ifndef GRAPHPRESS_TOOLS_RUNTIME_FINISHING_H_
#define GRAPHPRESS_TOOLS_RUNTIME_FINISHING_H_

#include <cmath>

#include "tools/runtime/translation.h"

namespace graphpress {

// The constants of a FloatFinish. With a residual, that is the layer's second input.
struct Finishing {
  // In the order in which they are applied.
  enum Stage { kNone, kMultiply, kOffset, kResidual, kClamp };

  Finishing(int64_t channels, bool is_exact);

  FloatFinish For(const Inputs& inputs, const Tensor& output) const;

  // Whether results must have the bits that TensorFlow's separate ops give. Those of a sum of
  // products never do, so there any chain of factors and offsets can become one.
  bool is_exact;
  Stage stage = kNone;
  Table<float> multipliers, offsets;
  Range bounds = {-INFINITY, INFINITY};
};

FloatFinish Advance(FloatFinish finish, int channels, ptrdiff_t elements);

class FinishedLayer : public Layer {
 public:
  // Adds the layer so that later nodes find its finishing.
  static Value* Add(const Translation& t, std::unique_ptr<FinishedLayer> layer, Value* input);

  Finishing& finishing() { return finishing_; }

 protected:
  FinishedLayer(int64_t channels, bool is_exact) : finishing_(channels, is_exact) {}

  Finishing finishing_;
};

// Whether `constant` is finite floats, one for all of `value` or one for each channel.
bool IsPerChannel(const Value& constant, const Value& value);

// These change the layer that gives `value`, where nothing else reads it, or else add one.
// Each list has one number, or one for each channel.
Value* Multiplied(const Translation& t, Value* value, const std::vector<float>& factors);
Value* Offset(const Translation& t, Value* value, const std::vector<float>& offsets);
Value* Clamped(const Translation& t, Value* value, Range bounds);

// Returns null unless the layer of one operand can add the other.
Value* AddedAsResidual(const Translation& t, Value* a, Value* b);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_RUNTIME_FINISHING_H_
