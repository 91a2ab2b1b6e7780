#include "tools/runtime/builder.h"

#include <algorithm>
#include <map>
#include <set>

namespace graphpress {
namespace {

Inputs TensorsOf(const Values& values) {
  Inputs tensors;
  for (const Value* value : values) tensors.push_back(&value->tensor);
  return tensors;
}

}  // namespace

Value* Builder::NewValue(const Tensor& tensor, bool is_constant) {
  Require(values_.size() < 2 * kMaxNodes, "the graph has over ", 2 * kMaxNodes, " tensors");
  MemoryLimit::Count(sizeof(Value) + sizeof(Operation));
  return &values_.emplace_back(Value{tensor, is_constant});
}

Value* Builder::AddFeed(DataType type, const Shape& shape) {
  return feeds_.emplace_back(NewValue({type, shape}, false));
}

Value* Builder::AddConstant(const Tensor& view) { return NewValue(view, true); }

Value* Builder::NewConstant(DataType type, const Shape& shape) {
  constexpr uint64_t kMostGibibytes = 4;
  Value* value = AddConstant({type, shape});
  made_bytes_ += value->tensor.Bytes();
  Require(made_bytes_ <= kMostGibibytes << 30, "the constants that the graph computes pass ",
          kMostGibibytes, " GiB: use a smaller input or model");
  value->storage = Buffer(value->tensor.Bytes());
  value->tensor.data = value->storage.data();
  return value;
}

void Builder::Own(Value& constant) {
  if (constant.storage.data()) return;
  constant.storage = Buffer(constant.tensor.Bytes());
  std::copy_n(constant.tensor.As<uint8_t>(), constant.tensor.Bytes(), constant.storage.data());
  constant.tensor.data = constant.storage.data();
}

Value* Builder::Add(const Node& node, std::unique_ptr<Layer> layer, const Values& inputs) {
  const auto is_constant = [](const Value* value) { return value->is_constant; };
  if (!std::all_of(inputs.begin(), inputs.end(), is_constant)) {
    return AddToRun(node, std::move(layer), inputs);
  }
  for (Value* input : inputs) Own(*input);
  Tensor output;
  const Step step = layer->Prepare(TensorsOf(inputs), output, 1);
  Value* result = NewConstant(output.type, output.shape);
  output.data = result->tensor.data;
  const Buffer scratch(step.scratch_bytes);
  if (output.Size()) step.run({1, scratch.data(), 0});
  return result;
}

Value* Builder::AddToRun(const Node& node, std::unique_ptr<Layer> layer, const Values& inputs) {
  Value* result = NewValue({}, false);
  layer->Prepare(TensorsOf(inputs), result->tensor, 1);
  result->tensor.Bytes();  // Refuses what is too large.
  for (Value* input : inputs) input->is_read = true;
  result->producer =
      &operations_.emplace_back(Operation{node.name, node.op, std::move(layer), inputs, result});
  return result;
}

void Builder::MoveToEnd(const Operation& operation) {
  const auto found = std::find_if(operations_.rbegin(), operations_.rend(),
                                  [&](const Operation& each) { return &each == &operation; });
  operations_.splice(operations_.end(), operations_, std::next(found).base());
}

Network Builder::Finish(const Values& fetches) {
  std::set<const Value*> needed(fetches.begin(), fetches.end());
  for (auto operation = operations_.rbegin(); operation != operations_.rend(); ++operation) {
    if (needed.count(operation->output)) {
      needed.insert(operation->inputs.begin(), operation->inputs.end());
    }
  }
  Network network;
  std::map<const Value*, int> ids;
  const auto id_of = [&](Value* value) {
    const auto [entry, is_new] = ids.emplace(value, ids.size());
    if (is_new && value->is_constant) {
      Own(*value);
      network.constants.push_back({entry->second, value->tensor, std::move(value->storage)});
    }
    return entry->second;
  };
  for (Value* feed : feeds_) id_of(feed);
  for (Operation& operation : operations_) {
    if (!needed.count(operation.output)) continue;
    std::vector<int> inputs;
    for (Value* input : operation.inputs) inputs.push_back(id_of(input));
    network.operations.push_back({operation.name, operation.op, std::move(operation.layer), inputs,
                                  id_of(operation.output)});
  }
  for (Value* fetch : fetches) network.fetches.push_back(id_of(fetch));
  network.feed_count = feeds_.size();
  network.tensor_count = ids.size();
  return network;
}

}  // namespace graphpress
