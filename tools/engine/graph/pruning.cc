// What a graph needs, and whether the engine has that.

#include <algorithm>
#include <set>

#include "tools/engine/graph/passes.h"
#include "tools/graphdef/graph_def.h"

namespace graphpress {
namespace {

void ListLacking(const Instruction& instruction, std::set<std::string>& ops) {
  const Node& node = instruction.node;
  if (!instruction.op) {
    ops.insert(node.op);
  } else if (const char* obstacle = Obstacle(*instruction.op, node)) {
    ops.insert(node.op + " (" + obstacle + ")");
  } else if (const char* names = instruction.op->output_names;
             names && instruction.outputs.size() >
                          Split(names, ' ').size() * instruction.op->TensorsPerName(node)) {
    ops.insert(node.op + " (its later outputs)");
  }
  for (const Graph& body : instruction.bodies) {
    for (const Instruction& inner : body.instructions) ListLacking(inner, ops);
  }
}

bool Is(const Instruction& instruction, OpKind kind) {
  return instruction.op && instruction.op->kind == kind;
}

// An assertion's message goes into its branch as strings, which the engine lacks.
void DropUnreadArguments(Instruction& choice) {
  std::vector<std::vector<bool>> are_read;
  for (const Graph& branch : choice.bodies) are_read.push_back(branch.ReadSlots());
  for (size_t i = choice.inputs.size() - 1; i-- > 0;) {
    bool is_read = false;
    for (size_t b = 0; b < are_read.size(); ++b)
      is_read |= are_read[b][choice.bodies[b].parameters[i]];
    if (is_read) continue;
    choice.inputs.erase(choice.inputs.begin() + i + 1);
    for (Graph& branch : choice.bodies) branch.parameters.erase(branch.parameters.begin() + i);
  }
}

void PruneBodies(Instruction& instruction) {
  for (Graph& body : instruction.bodies) {
    Prune(body);
    for (const Instruction& inner : body.instructions)
      instruction.effect = std::max(instruction.effect, inner.effect);
  }
  if (Is(instruction, OpKind::kIf)) DropUnreadArguments(instruction);
}

}  // namespace

void Prune(Graph& graph) {
  std::vector<Instruction>& all = graph.instructions;
  std::vector<bool> is_needed(all.size()), is_computable(graph.constants.size(), true);
  const auto checks = [](const Instruction& each) { return each.effect == Effect::kChecks; };
  for (Instruction& instruction : all) PruneBodies(instruction);
  for (size_t i = 0, count = std::any_of(all.begin(), all.end(), checks) ? all.size() : 0;
       i < count; ++i) {
    std::set<std::string> lacking;
    ListLacking(all[i], lacking);
    bool can_run = lacking.empty() && !Is(all[i], OpKind::kPlaceholder);
    all[i].ForEachRead([&](Slot slot) { can_run &= is_computable[slot]; });
    for (const Slot output : all[i].outputs) {
      if (output != kNoSlot) is_computable[output] = can_run;
    }
    is_needed[i] = checks(all[i]) && can_run;
  }
  std::vector<bool> is_read(graph.constants.size());
  for (const Slot result : graph.results) is_read[result] = true;
  for (size_t i = all.size(); i-- > 0;) {
    for (Slot& output : all[i].outputs) {
      if (output != kNoSlot && !is_read[output]) output = kNoSlot;
      if (output != kNoSlot) is_needed[i] = true;
    }
    if (all[i].effect == Effect::kWritesState) is_needed[i] = true;
    if (is_needed[i]) all[i].ForEachRead([&](Slot slot) { is_read[slot] = true; });
  }
  const auto is_unneeded = [&](const Instruction& each) { return !is_needed[&each - all.data()]; };
  all.erase(std::remove_if(all.begin(), all.end(), is_unneeded), all.end());
  for (size_t slot = 0; slot < is_read.size(); ++slot) {
    if (!is_read[slot]) graph.constants[slot] = nullptr;
  }
}

void RequireSupport(const Graph& graph) {
  std::set<std::string> ops;
  for (const Instruction& instruction : graph.instructions) ListLacking(instruction, ops);
  if (ops.empty()) return;
  throw Unsupported(OneLine("the engine lacks these ops: ", Join({ops.begin(), ops.end()}, ", "),
                            "; remove training ops with optimize_for_inference, or name inputs and "
                            "outputs that leave them out"));
}

}  // namespace graphpress
