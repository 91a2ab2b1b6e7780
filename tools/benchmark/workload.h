// Works out what to feed and fetch, from the flags and, where they are silent, from the graph.

#ifndef GRAPHPRESS_TOOLS_BENCHMARK_WORKLOAD_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_WORKLOAD_H_

#include "tools/benchmark/runtime.h"

namespace graphpress {

struct InputType {
  const char* name;
  int number;  // As in TensorFlow.
  void (*set)(void* data, size_t index, const std::string& text);
};

struct Input {
  // Writes `values` to the start of a tensor of numbers.
  void WriteNumbers(void* data) const;

  std::string name;
  InputType type;
  Shape shape;
  Names values;
};

struct Workload {
  Workload(const Flags& flags, const GraphDef& graph, const Runtime& runtime);

  // What goes before the error of a call.
  std::string FailureContext() const;

  std::vector<Input> inputs;
  Names output_names, target_names;
  std::vector<const Node*> nodes_run;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_WORKLOAD_H_
