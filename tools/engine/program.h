// The engine's entry point: a graph with its weights packed, for any shapes and threads.

#ifndef GRAPHPRESS_TOOLS_ENGINE_PROGRAM_H_
#define GRAPHPRESS_TOOLS_ENGINE_PROGRAM_H_

#include <mutex>

#include "tools/engine/graph/constants.h"
#include "tools/engine/graph/source.h"
#include "tools/engine/interpreter.h"

namespace graphpress {

// Imports what the fetches need, and throws Unsupported unless the engine has it all. The
// Placeholders that they need beside `feeds` become the last parameters, and are added there.
Graph ImportSupported(const Source& source, Names& feeds, const Names& fetches);

class Program {
 public:
  // The GraphDef of the graph must outlive it, or last until Detach.
  Program(Graph graph, WeightStore& weights);
  void Detach(WeightStore& weights);  // Before its first run.

  // These two keep no reference to what they are made from.
  static std::unique_ptr<Program> FromRegion(const Region& region,
                                             const std::vector<Tensor>& shared_weights,
                                             const Kernels& kernels);
  // Those of `inputs` that its LayerType calls constant are read now, and the others are its feeds.
  static std::unique_ptr<Program> FromLayer(const Node& node, const std::vector<Tensor>& inputs,
                                            const Kernels& kernels);

  size_t result_count() const { return graph_.results.size(); }
  bool has_state() const { return has_state_; }

  // For a caller that keeps state, or that must take no lock.
  std::unique_ptr<Interpreter> NewInterpreter() const;
  // Any number of threads can call it at once.
  void Run(const Call& call) const;

 private:
  const Kernels& kernels_;
  Graph graph_;
  bool has_state_;
  mutable std::mutex mutex_;
  mutable std::vector<std::unique_ptr<Interpreter>> idle_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_PROGRAM_H_
