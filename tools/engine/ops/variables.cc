// The ops with effects: state that lasts from call to call, and assertions.

#include "tools/engine/ops/datum.h"
#include "tools/engine/ops/op.h"

namespace graphpress {
namespace {

Datum& VariableOf(const Invocation& call) {
  Require(call[0].kind == Datum::kVariable, "input 0 must be a variable");
  return *call[0].variable;
}

void Handle(Invocation& call) {
  const std::string_view name = call.node.String("shared_name");
  auto found = call.variables.find(name);
  if (found == call.variables.end()) found = call.variables.emplace(name, Datum()).first;
  call.outputs[0].kind = Datum::kVariable;
  call.outputs[0].variable = &found->second;
}

// Any other variable would need a checkpoint.
const char* UnlessCarriedState(const Node& node) {
  return node.StringOr("shared_name", "").substr(0, 14) == "carried_state/" ? nullptr
                                                                            : "not frozen";
}

void Read(Invocation& call) {
  Require(VariableOf(call).kind != Datum::kUnset, "the variable has no value yet");
  call.outputs[0] = VariableOf(call);
}

// Nothing writes into a tensor that is shared, so the variable can share one that outlives the
// call.
void Assign(Invocation& call) {
  const Tensor& value = call[1].AsTensor();
  Datum& kept = call.outputs[0] = call[1];
  if (!kept.owner) call.heap.Copy(value, kept);
  VariableOf(call) = kept;
}

void HasValue(Invocation& call) {
  call.GiveInt(0, DataType::kBool, VariableOf(call).kind != Datum::kUnset);
}

void Assert(Invocation& call) {
  const Tensor& condition = call[0].AsTensor();
  Require(condition.type == DataType::kBool && condition.Size() == 1 && *condition.As<uint8_t>(),
          "the graph's assertion failed: give an input that the model takes");
}

}  // namespace

Ops VariableOps() {
  Ops ops = {
      Op("Assert", Assert).With(Effect::kChecks),
      Op("Assign", Assign).With(Effect::kWritesState),
      Op("AssignVariableOp", Assign).With(Effect::kWritesState),
      Op("IsVariableInitialized", HasValue).With(Effect::kReadsState),
      Op("ReadVariableOp", Read).With(Effect::kReadsState),
      Op("VarIsInitializedOp", HasValue).With(Effect::kReadsState),
  };
  for (const char* name : {"VarHandleOp", "Variable", "VariableV2"})
    ops.emplace_back(name, Handle).obstacle = UnlessCarriedState;
  for (const auto& [name, operation] : {std::pair("AssignAdd", "AddV2"),
                                        {"AssignAddVariableOp", "AddV2"},
                                        {"AssignSub", "Sub"},
                                        {"AssignSubVariableOp", "Sub"}}) {
    ops.emplace_back(name, OpKind::kUpdate).With(Effect::kWritesState).detail = operation;
  }
  return ops;
}

}  // namespace graphpress
