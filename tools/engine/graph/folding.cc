// The passes that do once, as a graph loads, what is the same for every call.

#include <algorithm>

#include "tools/engine/graph/passes.h"
#include "tools/engine/ops/translation.h"
#include "tools/engine/threads/denormals.h"

namespace graphpress {
namespace {

class Folder {
 public:
  explicit Folder(WeightStore& weights) : weights_(weights) {}

  void Fold(Graph& graph) {
    // A constant is freed after its last reader, so that a chain of them does not add up.
    std::vector<int> readers(graph.constants.size());
    for (const Slot result : graph.results) ++readers[result];
    for (const Instruction& each : graph.instructions)
      each.ForEachRead([&](Slot slot) { ++readers[slot]; });
    std::vector<Instruction> rest;
    for (Instruction& instruction : graph.instructions) {
      if (!AtNode(instruction.node.name, [&] { return Folds(graph, instruction); })) {
        rest.push_back(std::move(instruction));
        continue;
      }
      for (const Slot input : instruction.inputs) {
        if (!--readers[input]) graph.constants[input] = nullptr;
      }
    }
    graph.instructions = std::move(rest);
  }

 private:
  bool Folds(Graph& graph, Instruction& instruction) {
    const OpKind kind = instruction.op->kind;
    if (kind == OpKind::kConst) {
      Require(instruction.outputs.size() == 1, "there is no such output in the engine");
      graph.constants[instruction.outputs[0]] = weights_.ConstantOf(instruction.node);
      return true;
    }
    if (!instruction.bodies.empty()) FoldBodies(graph, instruction);
    const auto is_constant = [&](Slot slot) { return graph.constants[slot] != nullptr; };
    if ((kind != OpKind::kLayers && kind != OpKind::kShape) ||
        !std::all_of(instruction.inputs.begin(), instruction.inputs.end(), is_constant)) {
      return false;
    }
    try {
      Compute(graph, instruction);
      return true;
    } catch (const OutOfMemory&) {
      throw;
    } catch (const std::runtime_error&) {
      // A node in a branch may never run. If it does, it fails then.
      if (depth_ == 0 && instruction.guard.empty()) throw;
      return false;
    }
  }

  void Compute(Graph& graph, const Instruction& instruction) {
    Builder builder(1, made_bytes_);
    Values inputs;
    for (const Slot input : instruction.inputs)
      inputs.push_back(builder.AddConstant(graph.constants[input]));
    const Node& node = instruction.node;
    const Values outputs = instruction.op->translate(
        {*instruction.op, node, node, inputs, builder, weights_.kernels()});
    Require(outputs.size() >= instruction.outputs.size(), "there is no such output in the engine");
    for (size_t port = 0; port < instruction.outputs.size(); ++port) {
      if (instruction.outputs[port] == kNoSlot) continue;
      Value& output = *outputs[port];
      const bool is_reshaped = output.tensor.shape != output.constant->tensor().shape;
      graph.constants[instruction.outputs[port]] =
          is_reshaped ? Constant::CopyOf({output.tensor.type, output.tensor.shape,
                                          output.constant->tensor().data})
                      : output.constant;
    }
  }

  // A constant that a branch takes, or that a loop never changes, moves inside. Weights then pack.
  void FoldBodies(Graph& graph, Instruction& instruction) {
    const bool is_loop = instruction.op->kind == OpKind::kWhile;
    const size_t first = !is_loop;
    for (size_t i = instruction.inputs.size() - first; i-- > 0;) {
      const SharedConstant constant = graph.constants[instruction.inputs[first + i]];
      Graph& last = instruction.bodies.back();
      if (!constant || (is_loop && last.results[i] != last.parameters[i])) continue;
      instruction.inputs.erase(instruction.inputs.begin() + first + i);
      for (Graph& body : instruction.bodies) {
        body.constants[body.parameters[i]] = constant;
        body.parameters.erase(body.parameters.begin() + i);
      }
      if (!is_loop) continue;
      if (instruction.outputs[i] != kNoSlot) graph.constants[instruction.outputs[i]] = constant;
      instruction.outputs.erase(instruction.outputs.begin() + i);
      last.results.erase(last.results.begin() + i);
    }
    ++depth_;
    for (Graph& body : instruction.bodies) Fold(body);
    --depth_;
  }

  const DenormalsAsZero mode_;
  WeightStore& weights_;
  uint64_t made_bytes_ = 0;
  int depth_ = 0;
};

}  // namespace

void WidenHalves(Graph& graph) {
  std::vector<Instruction> all;
  for (Instruction& instruction : graph.instructions) {
    for (Graph& body : instruction.bodies) WidenHalves(body);
    std::vector<Instruction> narrowings;
    if (ComputesHalvesAsFloats(*instruction.op, instruction.node)) {
      const auto cast = [&](const char* op, Slot from, Slot to) {
        Node node;
        node.name = instruction.node.name, node.op = "Cast";
        node.SetType("T", ToDataType(instruction.node.TypeNumber("T")));
        return Instruction{node, FindOp(op), {from}, {to}, instruction.guard};
      };
      for (Slot& input : instruction.inputs) {
        input = all.emplace_back(cast("_WidenHalves", input, graph.NewSlot())).outputs[0];
      }
      for (Slot& output : instruction.outputs) {
        if (output != kNoSlot)
          output =
              narrowings.emplace_back(cast("_NarrowFloats", graph.NewSlot(), output)).inputs[0];
      }
    }
    all.push_back(std::move(instruction));
    for (Instruction& narrowing : narrowings) all.push_back(std::move(narrowing));
  }
  graph.instructions = std::move(all);
}

void FoldConstants(Graph& graph, WeightStore& weights) { Folder(weights).Fold(graph); }

void PackWeights(Graph& graph, WeightStore& weights) {
  for (Instruction& instruction : graph.instructions) {
    for (Graph& body : instruction.bodies) PackWeights(body, weights);
    if (instruction.op->kind != OpKind::kPacked) continue;
    AtNode(instruction.node.name, [&] {
      const LayerType& type = *static_cast<const LayerType*>(instruction.op->detail);
      type.CheckInputCount(instruction.inputs.size());
      const auto first = instruction.inputs.begin() + type.first_constant,
                 end = first + type.constant_count;
      std::vector<SharedConstant> constants;
      for (auto input = first; input != end; ++input) {
        Require(constants.emplace_back(graph.constants[*input]) != nullptr, "input ",
                input - instruction.inputs.begin(), " must be a constant");
      }
      const SharedConstant quantization =
          type.codes == CodeUse::kWeighted ? graph.constants[instruction.inputs[1]] : nullptr;
      instruction.layer = weights.LayerOf(instruction.node, constants,
                                          quantization ? &quantization->tensor() : nullptr);
      instruction.inputs.erase(first, end);
    });
    // Only its name and op are still needed.
    Node named;
    named.name = instruction.node.name, named.op = instruction.node.op;
    instruction.node = std::move(named);
  }
}

void Detach(Graph& graph, WeightStore& weights) {
  for (SharedConstant& constant : graph.constants) constant = weights.Owned(constant);
  for (Instruction& instruction : graph.instructions) {
    instruction.node.OwnAttributes();
    for (Graph& body : instruction.bodies) Detach(body, weights);
  }
}

}  // namespace graphpress
