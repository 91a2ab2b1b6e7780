#include "tools/engine/ops/fusion.h"

namespace graphpress {
namespace {

int64_t Channels(const Value& value) {
  return value.tensor.shape.empty() ? 1 : std::max<int64_t>(value.tensor.shape.back(), 1);
}

bool CanFuse(const Value& value, FusedOps::Stage stage) {
  const FusedOps* fused = value.producer ? value.producer->fused_ops : nullptr;
  if (!fused || value.is_read || value.open_readers > 1) return false;
  return fused->stage < stage || (!fused->is_exact && fused->stage <= FusedOps::kOffset);
}

// Returns the result of change(fused) after `value`.
template <typename Change>
Value* Then(const Translation& t, Value* value, FusedOps::Stage stage, const Change& change) {
  if (!CanFuse(*value, stage)) {
    auto layer = MakeFloatEpilogue(t.kernels, Channels(*value));
    change(layer->fused_ops());
    layer->fused_ops().stage = stage;
    return AddFusable(t, std::move(layer), value);
  }
  FusedOps& fused = *value->producer->fused_ops;
  change(fused);
  fused.stage = stage;
  ++value->fusions;
  return value;
}

}  // namespace

Value* AddFusable(const Translation& t, std::unique_ptr<FloatLayer> layer, Value* input) {
  CheckType(input->tensor, DataType::kFloat, "the input");
  FusedOps* fused = &layer->fused_ops();
  Value* result = t.Add(std::move(layer), {input});
  if (result->producer) result->producer->fused_ops = fused;
  return result;
}

bool IsPerChannel(Value& constant, const Value& value) {
  const Tensor& tensor = constant.tensor;
  if (!constant.constant || value.constant || tensor.type != DataType::kFloat ||
      tensor.shape.size() > value.tensor.shape.size() || tensor.Size() != Channels(constant) ||
      (tensor.Size() != 1 && tensor.Size() != Channels(value))) {
    return false;
  }
  const std::vector<float> numbers = CopyValues<float>(constant.Load());
  return std::all_of(numbers.begin(), numbers.end(), [](float x) { return std::isfinite(x); });
}

Value* Multiplied(const Translation& t, Value* value, const std::vector<float>& factors) {
  return Then(t, value, FusedOps::kMultiply, [&](FusedOps& fused) {
    for (size_t i = 0; i < fused.offsets.size(); ++i) {
      fused.multipliers[i] *= factors[i % factors.size()];
      fused.offsets[i] *= factors[i % factors.size()];
    }
  });
}

Value* Offset(const Translation& t, Value* value, const std::vector<float>& offsets) {
  return Then(t, value, FusedOps::kOffset, [&](FusedOps& fused) {
    for (size_t i = 0; i < fused.offsets.size(); ++i) {
      fused.offsets[i] += offsets[i % offsets.size()];
    }
  });
}

Value* Clamped(const Translation& t, Value* value, Range bounds) {
  return Then(t, value, FusedOps::kClamp, [&](FusedOps& fused) { fused.bounds = bounds; });
}

Value* AddedAsResidual(const Translation& t, Value* a, Value* b) {
  if (!CanFuse(*a, FusedOps::kResidual)) std::swap(a, b);
  if (!CanFuse(*a, FusedOps::kResidual) || a->tensor.shape != b->tensor.shape ||
      b->tensor.type != DataType::kFloat) {
    return nullptr;
  }
  a->producer->fused_ops->stage = FusedOps::kResidual;
  a->producer->inputs.push_back(b);
  ++a->fusions;
  b->is_read = true;
  t.builder.MoveToEnd(*a->producer);  // After the layer of `b`.
  return a;
}

}  // namespace graphpress
