// What runs the graph: TensorFlow, or the engine alone.

#ifndef GRAPHPRESS_TOOLS_BENCHMARK_RUNTIME_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_RUNTIME_H_

#include <functional>
#include <memory>

#include "tools/benchmark/flags.h"
#include "tools/benchmark/profile.h"
#include "tools/runtime/model.h"

namespace graphpress {

struct Workload;

class Runtime {
 public:
  virtual ~Runtime() = default;

  virtual std::string KernelPath() const = 0;
  virtual Declaration Describe(const std::string& input) const = 0;
  virtual bool HasOutputs(const std::string& node) const = 0;
  // Throws if it lacks ops that these tensors or nodes need.
  virtual void CheckOps(const Names& inputs, const Names& roots) const {}

  // Comes once, before the rest. The workload outlives the runtime's use.
  virtual void Load(const Workload& workload) = 0;
  virtual void Run() = 0;
  // Also sets how long the call took, without the work of reading its trace.
  virtual std::vector<NodeRun> Trace(double& microseconds) = 0;
  // Of one call's convolutions and matrix products, but for those that a trace reports.
  virtual int64_t OtherMultiplyAdds() = 0;
};

std::unique_ptr<Runtime> MakeEngineRuntime(const GraphDef& graph, const Flags& flags);

// The rest is TensorFlow's: without_tensorflow.cc stands in on a phone.
extern const char kDefaultRuntime[];
// Loads the op libraries, and returns what makes the runtime.
using MakeRuntime = std::function<std::unique_ptr<Runtime>(const GraphDef&, const Flags&)>;
MakeRuntime LoadTensorFlow();
// Serializes a GraphDef in protobuf's text format. The result is empty if the text is not one.
std::string TextGraphToBinary(std::string_view text);
extern const char kGraphForms[];  // That can be read, as a noun.

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_RUNTIME_H_
