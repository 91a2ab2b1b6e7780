#include "tools/engine/program.h"

#include <algorithm>

#include "tools/engine/graph/importer.h"
#include "tools/engine/graph/passes.h"

namespace graphpress {
namespace {

bool Holds(const Graph& graph, const std::function<bool(const Instruction&)>& test) {
  for (const Instruction& instruction : graph.instructions) {
    if (test(instruction)) return true;
    for (const Graph& body : instruction.bodies) {
      if (Holds(body, test)) return true;
    }
  }
  return false;
}

bool IsPlaceholder(const Instruction& instruction) {
  return instruction.op->kind == OpKind::kPlaceholder;
}

bool UsesState(const Instruction& instruction) {
  return instruction.effect == Effect::kReadsState || instruction.effect == Effect::kWritesState;
}

}  // namespace

Graph ImportSupported(const Source& source, Names& feeds, const Names& fetches) {
  Graph graph = Import(source, feeds, fetches);
  Prune(graph);
  RequireSupport(graph);
  std::vector<Instruction>& all = graph.instructions;
  for (const Instruction& instruction : all) {
    if (!IsPlaceholder(instruction)) continue;
    const Node* own = source.Find(instruction.node.name);
    Require(own && own->origin == instruction.node.origin, "nothing feeds '", instruction.node.name,
            "'");
    Require(instruction.outputs.size() == 1, "there is no such output of '", own->name, "'");
    feeds.push_back(own->name);
    graph.parameters.push_back(instruction.outputs[0]);
  }
  all.erase(std::remove_if(all.begin(), all.end(), IsPlaceholder), all.end());
  Require(!Holds(graph, IsPlaceholder), "a loop or a branch holds a Placeholder");
  return graph;
}

Program::Program(Graph graph, WeightStore& weights)
    : kernels_(weights.kernels()), graph_(std::move(graph)), has_state_(Holds(graph_, UsesState)) {
  const MemoryLimit limit;
  WidenHalves(graph_);
  FoldConstants(graph_, weights);
  PackWeights(graph_, weights);
  Prune(graph_);
  Partition(graph_);
}

std::unique_ptr<Program> Program::FromRegion(const Region& region,
                                             const std::vector<Tensor>& shared_weights,
                                             const Kernels& kernels) {
  Names feeds = region.inputs;
  Graph graph;
  try {
    graph = ImportSupported(Source(region.nodes, region.functions), feeds, region.outputs);
  } catch (const Unsupported& error) {
    const std::string_view message = error.what();
    Fail(message.substr(0, message.find(';')), ": upgrade graphpress");
  }
  if (feeds != region.inputs) Fail("nothing feeds '", feeds.back(), "'");
  for (auto each = shared_weights.rbegin(); each != shared_weights.rend(); ++each) {
    graph.constants[graph.parameters.back()] = std::make_shared<Constant>(*each);
    graph.parameters.pop_back();
  }
  WeightStore weights(kernels);
  auto program = std::make_unique<Program>(std::move(graph), weights);
  Require(!program->has_state(), "a region cannot hold variables");
  program->Detach(weights);
  return program;
}

std::unique_ptr<Program> Program::FromLayer(const Node& node, const std::vector<Tensor>& inputs,
                                            const Kernels& kernels) {
  Graph graph;
  Instruction& layer = graph.instructions.emplace_back(Instruction{node, FindOp(node.op)});
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Slot slot = layer.inputs.emplace_back(graph.NewSlot());
    FindLayerType(node.op).IsConstant(i)
        ? void(graph.constants[slot] = std::make_shared<Constant>(inputs[i]))
        : graph.parameters.push_back(slot);
  }
  graph.results = layer.outputs = {graph.NewSlot()};
  WeightStore weights(kernels);
  return std::make_unique<Program>(std::move(graph), weights);
}

void Program::Detach(WeightStore& weights) {
  graphpress::Detach(graph_, weights);
  weights.ReleaseMapping();
}

std::unique_ptr<Interpreter> Program::NewInterpreter() const {
  return std::make_unique<Interpreter>(graph_, kernels_);
}

void Program::Run(const Call& call) const {
  constexpr size_t kMaxIdle = 8;
  std::unique_ptr<Interpreter> interpreter;
  std::unique_lock<std::mutex> lock(mutex_);
  if (!idle_.empty()) interpreter = std::move(idle_.back()), idle_.pop_back();
  lock.unlock();

  if (!interpreter) interpreter = NewInterpreter();
  interpreter->Run(call);

  lock.lock();
  if (idle_.size() < kMaxIdle) idle_.push_back(std::move(interpreter));
}

}  // namespace graphpress
