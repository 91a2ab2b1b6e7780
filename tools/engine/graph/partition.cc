// A schedule needs all its shapes before it runs. So loops, branches, lists, variables, and nodes
// whose shapes depend on values that come with the call each run alone, between schedules.
//
// Each instruction gets the earliest stage that its inputs allow. The layers of an even stage
// share a block, and those that run alone have odd stages.

#include <algorithm>
#include <map>

#include "tools/engine/graph/passes.h"

namespace graphpress {
namespace {

struct Origin {
  int stage = -1;  // Parameters and constants are there before all layers.
  const Guard* guard = nullptr;
  bool is_known = false;  // Its values follow from constants and shapes.
};

bool HasLayers(const Instruction& instruction) { return instruction.op->kind <= OpKind::kPacked; }

void MakeBlocks(Graph& graph) {
  std::vector<Origin> origins(graph.constants.size());
  for (size_t slot = 0; slot < origins.size(); ++slot)
    origins[slot].is_known = graph.constants[slot] != nullptr;
  struct Key {
    bool operator<(const Key& other) const {
      return std::tie(stage, alone, guard) < std::tie(other.stage, other.alone, other.guard);
    }
    int stage, alone;
    Guard guard;
  };
  std::map<Key, Block> blocks;
  int effect_stage = -1;
  for (int i = 0; i < int(graph.instructions.size()); ++i) {
    const Instruction& instruction = graph.instructions[i];
    const std::vector<Slot>& inputs = instruction.inputs;
    bool runs_alone = !HasLayers(instruction), are_known = instruction.op->kind == OpKind::kLayers;
    for (size_t at = 0; at < inputs.size(); ++at) {
      are_known &= origins[inputs[at]].is_known;
      runs_alone |= instruction.op->Reads(at, inputs.size()) && !origins[inputs[at]].is_known;
    }
    int stage = instruction.effect == Effect::kNone ? -1 : effect_stage;
    instruction.ForEachRead([&](Slot slot) {
      const Origin& origin = origins[slot];
      const bool is_other_block = origin.stage % 2 == 0 && *origin.guard != instruction.guard;
      stage = std::max(stage, origin.stage + is_other_block);
    });
    stage += (stage % 2 != 0) != runs_alone;
    if (instruction.effect != Effect::kNone) effect_stage = stage;
    const bool is_known = !runs_alone && (are_known || instruction.op->kind == OpKind::kShape);
    for (const Slot output : instruction.outputs) {
      if (output != kNoSlot) origins[output] = {stage, &instruction.guard, is_known};
    }
    Block& block = blocks[{stage, runs_alone ? i : -1, instruction.guard}];
    block.has_layers = HasLayers(instruction);
    block.instructions.push_back(i);
  }
  for (auto& [key, block] : blocks) graph.blocks.push_back(std::move(block));
}

// What its layers take from other blocks, in the order of their first use.
void ListInputs(const Graph& graph, Block& block) {
  struct Use {
    bool is_own = false, is_listed = false, needs_values = false;
  };
  std::map<Slot, Use> uses;
  for (auto i = block.instructions.rbegin(); i != block.instructions.rend(); ++i) {
    const Instruction& instruction = graph.instructions[*i];
    bool needs_values = false;
    for (const Slot output : instruction.outputs) {
      uses[output].is_own = true;
      needs_values |= uses[output].needs_values && instruction.op->kind != OpKind::kShape;
    }
    for (size_t at = 0, count = instruction.inputs.size(); at < count; ++at) {
      uses[instruction.inputs[at]].needs_values |= needs_values || instruction.op->Reads(at, count);
    }
  }
  for (const int i : block.instructions) {
    for (const Slot input : graph.instructions[i].inputs) {
      Use& use = uses[input];
      if (use.is_own || use.is_listed || graph.constants[input]) continue;
      use.is_listed = true;
      block.inputs.push_back({input, use.needs_values});
    }
  }
}

// From the last block back, so that each knows what is read after it.
void ListOutputsAndLastReads(Graph& graph) {
  enum Reader : uint8_t { kNone, kLayers, kOther };
  std::vector<Reader> later(graph.constants.size(), kNone);
  for (const Slot result : graph.results) later[result] = kOther;
  for (auto block = graph.blocks.rbegin(); block != graph.blocks.rend(); ++block) {
    const auto read = [&](Slot slot, Reader reader) {
      if (later[slot] == kNone && !graph.constants[slot]) block->last_reads.push_back(slot);
      later[slot] = std::max(later[slot], reader);
    };
    const Instruction& first = graph.instructions[block->instructions[0]];
    if (!block->has_layers) {
      first.ForEachRead([&](Slot slot) { read(slot, kOther); });
      continue;
    }
    for (const int i : block->instructions) {
      for (const Slot output : graph.instructions[i].outputs) {
        if (output != kNoSlot && later[output] != kNone)
          block->outputs.push_back({output, later[output] == kLayers});
      }
    }
    for (const Block::Input& input : block->inputs)
      read(input.slot, input.is_by_value ? kOther : kLayers);
    for (const Condition& condition : first.guard) read(condition.first, kOther);
  }
}

}  // namespace

void Partition(Graph& graph) {
  for (Instruction& instruction : graph.instructions) {
    for (Graph& body : instruction.bodies) Partition(body);
  }
  MakeBlocks(graph);
  for (Block& block : graph.blocks) {
    if (block.has_layers) ListInputs(graph, block);
  }
  ListOutputsAndLastReads(graph);
}

}  // namespace graphpress
