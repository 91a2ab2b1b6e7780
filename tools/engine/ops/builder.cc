#include "tools/engine/ops/builder.h"

#include <algorithm>

namespace graphpress {

const Tensor& Value::Load() {
  if (!tensor.data) tensor.data = constant->AlignedData();
  return tensor;
}

Value* Builder::NewValue(DataType type, const Shape& shape) {
  Require(values_.size() < 2 * kMaxNodes, "the graph has over ", 2 * kMaxNodes, " tensors");
  MemoryLimit::Count(sizeof(Value) + sizeof(Operation));
  Value& value = values_.emplace_back();
  value.tensor.type = type, value.tensor.shape = shape;
  return &value;
}

Value* Builder::AddFeed(DataType type, const Shape& shape) {
  ElementCount(shape);
  return feeds_.emplace_back(NewValue(type, shape));
}

Value* Builder::AddConstant(SharedConstant constant) {
  Value* value = NewValue(constant->tensor().type, constant->tensor().shape);
  value->constant = std::move(constant);
  return value;
}

Value* Builder::NewConstant(DataType type, const Shape& shape) {
  constexpr uint64_t kMostGibibytes = 4;
  const uint64_t bytes = ElementCount(shape) * ElementBytes(type);
  Require(made_bytes_ + bytes <= kMostGibibytes << 30,
          "the constants that the graph computes pass ", kMostGibibytes,
          " GiB: use a smaller input or model");
  made_bytes_ += bytes;
  Value* value = AddConstant(std::make_shared<Constant>(type, shape));
  value->Load();
  return value;
}

Value* Builder::Add(const Node& node, std::shared_ptr<const Layer> layer, const Values& inputs) {
  const auto is_constant = [](const Value* value) { return value->constant != nullptr; };
  if (!std::all_of(inputs.begin(), inputs.end(), is_constant)) {
    return AddToRun(node, std::move(layer), inputs);
  }
  Inputs tensors;
  for (Value* input : inputs) tensors.push_back(&input->Load());
  Tensor output;
  const Execution execution = layer->Prepare(tensors, output, 1);
  Value* result = NewConstant(output.type, output.shape);
  output.data = result->tensor.data;
  const Buffer scratch(execution.scratch_bytes);
  if (output.Size()) execution.run({1, scratch.data(), 0});
  return result;
}

Value* Builder::AddToRun(const Node& node, std::shared_ptr<const Layer> layer,
                         const Values& inputs) {
  Value* result = NewValue(DataType::kUint8, {});
  Inputs tensors;
  for (Value* input : inputs) tensors.push_back(&input->tensor), input->is_read = true;
  layer->Prepare(tensors, result->tensor, threads_);
  result->tensor.Bytes();  // Refuses what is too large.
  result->producer = &operations_.emplace_back(Operation{&node, std::move(layer), inputs, result});
  return result;
}

void Builder::MoveToEnd(const Operation& operation) {
  const auto found = std::find_if(operations_.rbegin(), operations_.rend(),
                                  [&](const Operation& each) { return &each == &operation; });
  operations_.splice(operations_.end(), operations_, std::next(found).base());
}

Network Builder::Finish(const Values& fetches) {
  for (Value& value : values_) value.is_read = false;
  for (Value* fetch : fetches) fetch->is_read = true;
  for (auto operation = operations_.rbegin(); operation != operations_.rend(); ++operation) {
    for (Value* input : operation->inputs) input->is_read |= operation->output->is_read;
  }
  Network network;
  const auto id_of = [&](Value* value) {
    if (value->id >= 0) return value->id;
    value->id = network.tensor_count++;
    if (value->constant) network.constants.push_back({value->id, value->Load(), value->constant});
    return value->id;
  };
  for (Value* feed : feeds_) id_of(feed);
  network.feed_count = feeds_.size();
  for (Operation& operation : operations_) {
    if (!operation.output->is_read) continue;
    std::vector<int> inputs;
    for (Value* input : operation.inputs) inputs.push_back(id_of(input));
    network.operations.push_back(
        {operation.node, std::move(operation.layer), std::move(inputs), id_of(operation.output)});
  }
  for (Value* fetch : fetches) network.fetches.push_back({id_of(fetch), false});
  return network;
}

}  // namespace graphpress
