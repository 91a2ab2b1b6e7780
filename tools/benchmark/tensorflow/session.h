// A graph in a TensorFlow session, through the C API.

#ifndef GRAPHPRESS_TOOLS_BENCHMARK_TENSORFLOW_SESSION_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_TENSORFLOW_SESSION_H_

#include <optional>
#include <string>
#include <vector>

#include "tensorflow/c/c_api.h"
#include "tools/benchmark/profile.h"
#include "tools/graphdef/graph_def.h"
#include "tools/ops/handles.h"

namespace graphpress {

// What one call feeds, fetches and runs.
struct Request {
  std::string failure_context;
  std::vector<TF_Output> inputs;
  std::vector<TF_Tensor*> values;
  std::vector<TF_Output> outputs;
  std::vector<const TF_Operation*> targets;
};

class Session {
 public:
  Session(const GraphDef& graph, int threads, bool xla);
  ~Session();

  // The node must exist.
  TF_Operation* Operation(const std::string& name) const;
  // Throws, naming `flag`, if the node has no such output.
  TF_Output Output(const std::string& name, const char* flag) const;

  std::optional<Shape> StaticShape(TF_Output tensor) const;

  // With `trace`, also records each node that ran.
  std::vector<TensorHandle> Run(const Request& request, std::vector<NodeRun>* trace = nullptr);

 private:
  Handle<TF_Graph, TF_DeleteGraph> graph_{TF_NewGraph()};
  TF_Session* session_ = nullptr;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_TENSORFLOW_SESSION_H_
