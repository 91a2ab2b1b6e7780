// A block of layers, made for the shapes that its inputs have in one call.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SPECIALIZATION_H_
#define GRAPHPRESS_TOOLS_ENGINE_SPECIALIZATION_H_

#include "tools/engine/graph/graph.h"
#include "tools/engine/schedule/schedule.h"

namespace graphpress {

class Specialization {
 public:
  // The graph must outlive it.
  Specialization(const Graph& graph, const Block& block, const Inputs& feeds,
                 const Kernels& kernels, int threads);

  bool Suits(const Inputs& feeds, int threads) const;
  Schedule& schedule() { return schedule_; }

 private:
  Network Translate(const Graph& graph, const Block& block, const Inputs& feeds,
                    const Kernels& kernels, int threads);

  std::vector<SharedConstant> values_;  // Of each feed that shapes depend on, or null.
  Schedule schedule_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SPECIALIZATION_H_
