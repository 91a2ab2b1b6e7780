// The engine's own form of a graph: what the importer writes, the passes change, and the
// interpreter runs. It does not depend on the inputs' shapes.

#ifndef GRAPHPRESS_TOOLS_ENGINE_GRAPH_GRAPH_H_
#define GRAPHPRESS_TOOLS_ENGINE_GRAPH_GRAPH_H_

#include "tools/engine/layers/constant.h"
#include "tools/engine/ops/op.h"

namespace graphpress {

// The number of a value within its graph. Each is written once.
using Slot = int;
constexpr Slot kNoSlot = -1;

// In TensorFlow 1's branches, a node runs only if the predicates of the Switches before it have
// these values. A guard lists them in order, and is empty outside branches.
using Condition = std::pair<Slot, bool>;
using Guard = std::vector<Condition>;

struct Graph;

struct Instruction {
  // Calls visit(slot) for its inputs, and then for the predicates that it depends on.
  void ForEachRead(const std::function<void(Slot)>& visit) const;

  Node node;
  const Op* op = nullptr;  // Null if the engine lacks it.
  std::vector<Slot> inputs;
  std::vector<Slot> outputs;  // kNoSlot for one that nothing reads.
  Guard guard;
  Effect effect = Effect::kNone;
  std::vector<Guard> choices;          // Of a Merge: when each input is the result.
  std::shared_ptr<const Layer> layer;  // Of a packed op, which then lists only its other inputs.
  // Of a While, the condition and the body. Of an If, the branches, by the number that picks each.
  std::vector<Graph> bodies;
};

// Instructions that run as one: layers that share a schedule, or one instruction of another kind.
struct Block {
  struct Input {
    Slot slot;
    bool is_by_value;  // A shape depends on its values, so each has a schedule of its own.
  };
  struct Output {
    Slot slot;
    bool keeps_outliers;
  };

  std::vector<int> instructions;
  bool has_layers = false;
  std::vector<Input> inputs;  // These two are for layers.
  std::vector<Output> outputs;
  std::vector<Slot> last_reads;  // No later block needs these.
};

struct Graph {
  Slot NewSlot();
  std::vector<bool> ReadSlots() const;  // Whether an instruction reads each, or it is a result.

  std::vector<Slot> parameters, results;
  std::vector<Instruction> instructions;  // Each is after those whose outputs it reads.
  std::vector<SharedConstant> constants;  // By slot, or null.
  std::vector<Block> blocks;              // In the order in which they run.
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_GRAPH_GRAPH_H_
