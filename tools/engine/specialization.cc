#include "tools/engine/specialization.h"

#include <unordered_map>

#include "tools/engine/ops/repeats.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

// A network's outputs must be layers of their own.
class Copy : public Layer {
  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = {inputs[0]->type, inputs[0]->shape};
    return {[input = inputs[0], &output](const Workers&) {
      std::copy_n(input->As<char>(), output.Bytes(), output.As<char>());
      output.outliers = input->outliers;
    }};
  }
};

}  // namespace

Specialization::Specialization(const Graph& graph, const Block& block, const Inputs& feeds,
                               const Kernels& kernels, int threads)
    : values_(feeds.size()),
      schedule_(Translate(graph, block, feeds, kernels, threads), feeds, threads) {}

bool Specialization::Suits(const Inputs& feeds, int threads) const {
  if (!schedule_.Suits(feeds, threads)) return false;
  for (size_t i = 0; i < feeds.size(); ++i) {
    const size_t bytes = values_[i] ? feeds[i]->Bytes() : 0;
    if (bytes && std::memcmp(feeds[i]->data, values_[i]->tensor().data, bytes)) return false;
  }
  return true;
}

Network Specialization::Translate(const Graph& graph, const Block& block, const Inputs& feeds,
                                  const Kernels& kernels, int threads) {
  struct Entry {
    Value* value = nullptr;
    int readers = 0, number = 0;
    const Node* producer = nullptr;
  };
  std::unordered_map<Slot, Entry> entries(2 * block.instructions.size());
  for (const int i : block.instructions) {
    for (const Slot input : graph.instructions[i].inputs) ++entries[input].readers;
  }
  for (const Block::Output& output : block.outputs) ++entries[output.slot].readers;
  Repeats repeats;
  const auto bind = [&](Slot slot, Value* value, int number = -1) {
    entries[slot].value = value;
    entries[slot].number = repeats.Settle(*value, number < 0 ? repeats.NewNumber() : number);
    value->open_readers += entries[slot].readers;
  };

  const MemoryLimit limit;
  uint64_t made_bytes = 0;
  Builder builder(threads, made_bytes);
  for (size_t i = 0; i < feeds.size(); ++i) {
    Value* feed = builder.AddFeed(feeds[i]->type, feeds[i]->shape);
    if (block.inputs[i].is_by_value)
      feed = builder.AddConstant(values_[i] = Constant::CopyOf(*feeds[i]));
    bind(block.inputs[i].slot, feed);
  }
  for (const int i : block.instructions) {
    const Instruction& instruction = graph.instructions[i];
    const Node& node = instruction.node;
    AtNode(node.name, [&] {
      Values inputs, outputs;
      std::vector<int> numbers;
      for (const Slot input : instruction.inputs) {
        if (!entries[input].value) bind(input, builder.AddConstant(graph.constants[input]));
        inputs.push_back(entries[input].value), numbers.push_back(entries[input].number);
      }
      const bool may_repeat = !instruction.layer && instruction.outputs.size() == 1;
      const int number = may_repeat ? repeats.NumberOf(node, numbers) : -1;
      if (Value* earlier = repeats.Find(number)) {
        outputs = {earlier};
      } else if (instruction.layer) {
        // Our own layers are never folded, since a constant cannot hold outliers.
        outputs = {builder.AddToRun(node, instruction.layer, inputs)};
      } else {
        outputs =
            instruction.op->translate({*instruction.op, node, node, inputs, builder, kernels});
        if (may_repeat && !outputs.empty()) repeats.Add(number, outputs[0]);
      }
      for (Value* input : inputs) --input->open_readers;
      Require(outputs.size() >= instruction.outputs.size(),
              "there is no such output in the engine");
      for (size_t port = 0; port < instruction.outputs.size(); ++port) {
        if (instruction.outputs[port] == kNoSlot) continue;
        bind(instruction.outputs[port], outputs[port], number);
        entries[instruction.outputs[port]].producer = &node;
      }
    });
  }
  Values fetches;
  for (const Block::Output& output : block.outputs) {
    const Entry& entry = entries[output.slot];
    const bool is_own_layer =
        entry.value->producer && !std::count(fetches.begin(), fetches.end(), entry.value);
    fetches.push_back(
        is_own_layer ? entry.value
                     : builder.AddToRun(*entry.producer, std::make_shared<Copy>(), {entry.value}));
  }
  Network network = builder.Finish(fetches);
  for (size_t i = 0; i < fetches.size(); ++i)
    network.fetches[i].keeps_outliers = block.outputs[i].keeps_outliers;
  return network;
}

}  // namespace graphpress
