// Finds nodes that compute what an earlier one has: value numbering.
//
// Each block of a decoder makes the same mask and the same rotary tables, from the shapes of its
// own tensors. Only once those shapes are numbers does it show that they are the same.

#ifndef GRAPHPRESS_TOOLS_ENGINE_OPS_REPEATS_H_
#define GRAPHPRESS_TOOLS_ENGINE_OPS_REPEATS_H_

#include <map>

#include "tools/engine/ops/builder.h"

namespace graphpress {

// Tensors with the same number have the same values.
class Repeats {
 public:
  int NewNumber() { return next_++; }
  // Small constants are told by their contents. Other values keep `number`.
  int Settle(const Value& value, int number);
  // Of a node's first output.
  int NumberOf(const Node& node, const std::vector<int>& inputs);

  Value* Find(int number) const;  // Null if it is new.
  void Add(int number, Value* value) { values_[number] = {value, value->fusions}; }

 private:
  int NumberOf(std::string key);

  int next_ = 0;
  std::map<std::string, int> numbers_;
  std::map<int, std::pair<Value*, int>> values_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_OPS_REPEATS_H_
