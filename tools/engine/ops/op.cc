#include "tools/engine/ops/op.h"

namespace graphpress {
namespace {

Ops StructuralOps() {
  Ops ops = {{"Const", OpKind::kConst},
             {"Placeholder", OpKind::kPlaceholder},
             {"Int8Region", OpKind::kRegion},
             Op("Switch", OpKind::kSwitch).Giving("output_false output_true"),
             Op("Merge", OpKind::kMerge).Giving("output value_index")};
  const auto add = [&](OpKind kind, std::initializer_list<const char*> names) {
    for (const char* name : names) ops.emplace_back(name, kind);
  };
  add(OpKind::kIdentity,
      {"EnsureShape", "Identity", "IdentityN", "NoOp", "PlaceholderWithDefault", "PreventGradient",
       "Snapshot", "StopGradient", "DeepCopy", "GuaranteeConst"});
  add(OpKind::kCall, {"PartitionedCall", "StatefulPartitionedCall"});
  add(OpKind::kIf, {"Case", "If", "StatelessCase", "StatelessIf"});
  add(OpKind::kWhile, {"StatelessWhile", "While"});
  add(OpKind::kLoopPart, {"Enter", "Exit", "LoopCond", "NextIteration"});
  for (const LayerType& type : LayerTypes())
    ops.emplace_back(type.op, OpKind::kPacked).detail = &type;
  return ops;
}

// A list of types reads as 0, and so as no type.
TypeSet TypeOf(const Node& node, const char* attribute) {
  const uint64_t number = node.Has(attribute) ? node.TypeNumber(attribute) : 0;
  return number ? TypeSet{1} << std::min<uint64_t>(number, 31) : 0;
}

}  // namespace

int Op::TensorsPerName(const Node& node) const {
  return output_count ? std::clamp<int64_t>(node.IntOr(output_count, 1), 1, 1 << 16) : 1;
}

const std::map<std::string_view, Op>& OpTable() {
  // It is never freed, since other threads may still run as the process ends.
  static const auto* const table = [] {
    auto* all = new std::map<std::string_view, Op>;
    for (const auto family :
         {StructuralOps, ArithmeticOps, ColorOps, ComplexOps, CtcOps, FilterOps, IndexingOps,
          LinearAlgebraOps, ListOps, MovingOps, ProductOps, ReductionOps, ResizingOps, ShapeOps,
          SlicingOps, SpectrumOps, VariableOps, WarpingOps}) {
      for (const Op& op : family()) all->emplace(op.name, op);
    }
    return all;
  }();
  return *table;
}

const Op* FindOp(std::string_view name) {
  const auto found = OpTable().find(name);
  return found == OpTable().end() ? nullptr : &found->second;
}

bool ComputesHalvesAsFloats(const Op& op, const Node& node) {
  return op.types & kFloat32 && TypeOf(node, "T") & kHalves & ~op.types;
}

const char* Obstacle(const Op& op, const Node& node) {
  // These only hand tensors on, and so lists and variables too.
  if (op.kind > OpKind::kPlaceholder) return nullptr;
  if (TypeOf(node, "T") & ~op.types && !ComputesHalvesAsFloats(op, node)) return "its type";
  for (const char* attribute : {"dtype", "element_dtype", "SrcT", "DstT", "Tparams", "type"}) {
    if (TypeOf(node, attribute) & ~kAllTypes) return "its type";
  }
  return op.obstacle ? op.obstacle(node) : nullptr;
}

}  // namespace graphpress
