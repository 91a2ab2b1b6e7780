#include "tools/engine/ops/repeats.h"

namespace graphpress {

int Repeats::Settle(const Value& value, int number) {
  constexpr size_t kMostBytes = 32 << 10;
  const Tensor& tensor = value.tensor;
  if (!value.constant || tensor.Bytes() > kMostBytes) return number;
  std::string key = TypeName(tensor.type) + ToString(tensor.shape);
  return NumberOf(std::move(key.append(value.constant->tensor().As<char>(), tensor.Bytes())));
}

int Repeats::NumberOf(const Node& node, const std::vector<int>& inputs) {
  std::string key = "(";
  for (const int input : inputs) key += std::to_string(input) + ',';
  return NumberOf(key + ')' + node.OpAndAttributes());
}

int Repeats::NumberOf(std::string key) {
  MemoryLimit::Count(key.size());
  const auto [place, is_new] = numbers_.emplace(std::move(key), next_);
  next_ += is_new;
  return place->second;
}

// A layer that has since taken in its reader gives something else.
Value* Repeats::Find(int number) const {
  const auto found = values_.find(number);
  if (found == values_.end()) return nullptr;
  const auto [value, fusions] = found->second;
  return value->fusions == fusions ? value : nullptr;
}

}  // namespace graphpress
