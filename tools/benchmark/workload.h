// Works out what to feed and fetch, from the flags and, where they are silent, from the graph.

#ifndef GRAPHPRESS_TOOLS_BENCHMARK_WORKLOAD_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_WORKLOAD_H_

#include <string>
#include <vector>

#include "tools/benchmark/flags.h"
#include "tools/benchmark/session.h"
#include "tools/engine/graph_def.h"

namespace graphpress {

struct Workload {
  Workload(const Flags& flags, const std::vector<Node>& nodes, const Session& session);

  std::vector<std::string> input_names, type_names, output_names;
  std::vector<TensorHandle> values;
  Request request;
  std::vector<const Node*> nodes_run;  // The nodes that the request needs.
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_WORKLOAD_H_
