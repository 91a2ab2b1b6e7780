#include "tools/engine/graph/graph.h"

namespace graphpress {

void Instruction::ForEachRead(const std::function<void(Slot)>& visit) const {
  for (const Slot input : inputs) visit(input);
  for (const Condition& condition : guard) visit(condition.first);
  for (const Guard& choice : choices) {
    for (const Condition& condition : choice) visit(condition.first);
  }
}

Slot Graph::NewSlot() {
  Require(constants.size() < 2 * kMaxNodes, "the graph has over ", 2 * kMaxNodes, " tensors");
  constants.emplace_back();
  return constants.size() - 1;
}

std::vector<bool> Graph::ReadSlots() const {
  std::vector<bool> is_read(constants.size());
  for (const Slot result : results) is_read[result] = true;
  for (const Instruction& each : instructions)
    each.ForEachRead([&](Slot slot) { is_read[slot] = true; });
  return is_read;
}

}  // namespace graphpress
