// Fuses factors, offsets, residuals and clamps into the epilogue of the float layer before them.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_FUSION_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_FUSION_H_

#include "tools/engine/layers/float_layers.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {

// Adds a layer that later nodes can be fused into.
Value* AddFusable(const Translation& t, std::unique_ptr<FloatLayer> layer, Value* input);

// Whether `constant` is finite floats, one for all of `value` or one for each channel.
bool IsPerChannel(Value& constant, const Value& value);

// These change the layer that gives `value`, where nothing else reads it, or else add one.
// Each list has one number, or one for each channel.
Value* Multiplied(const Translation& t, Value* value, const std::vector<float>& factors);
Value* Offset(const Translation& t, Value* value, const std::vector<float>& offsets);
Value* Clamped(const Translation& t, Value* value, Range bounds);

// Returns null unless the layer of one operand can add the other.
Value* AddedAsResidual(const Translation& t, Value* a, Value* b);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_FUSION_H_
