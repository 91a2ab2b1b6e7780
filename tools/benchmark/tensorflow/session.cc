#include "tools/benchmark/tensorflow/session.h"

#include <cstdlib>

#include "tools/engine/threads/thread_pool.h"
#include "tools/graphdef/node.h"

namespace graphpress {
namespace {

// Field numbers of TensorFlow's messages.
enum ConfigField { kIntraOpThreads = 2, kInterOpThreads = 5, kAllowSoftPlacement = 7 };
enum DeviceCountField { kDeviceCount = 1, kDeviceType = 1, kCount = 2 };
enum JitField { kGraphOptions = 10, kOptimizerOptions = 3, kJitLevel = 5, kCpuJit = 7 };
enum RewriterField { kRewriteOptions = 10, kRemapping = 14 };
enum RunOptionsField { kTraceLevel = 1 };
enum MetadataField { kStepStats = 1, kDeviceStats = 1, kNodeStats = 2 };
enum NodeStatsField { kName = 1, kStart = 2, kDuration = 5, kOutput = 7, kLabel = 8 };
enum OutputField { kDescription = 3, kAllocation = 4, kRequestedBytes = 1 };
enum OpDefField { kInputArgument = 2, kOutputArgument = 3, kCountAttribute = 5 };
constexpr int kSoftwareTrace = 1, kJitOn = 1, kPassOff = 2;

// TensorFlow would give a float graph a GPU, where the 8-bit ops do not run.
std::string CpuOnlyConfig() {
  return BytesField(kDeviceCount, BytesField(kDeviceType, "GPU") + IntField(kCount, 0)) +
         IntField(kAllowSoftPlacement, true);
}

// TensorFlow's own default ignores a CPU quota.
std::string PoolConfig(ConfigField pool, int threads, const char* variable) {
  if (threads <= 0 && std::getenv(variable)) return "";
  return IntField(pool, threads > 0 ? threads : UsableCpuCount());
}

// The level alone is for GPUs, and XLA does not know the fused ops that remapping would make.
std::string XlaConfig() {
  const std::string jit = IntField(kJitLevel, kJitOn) + IntField(kCpuJit, true);
  return BytesField(kGraphOptions, BytesField(kOptimizerOptions, jit) +
                                       BytesField(kRewriteOptions, IntField(kRemapping, kPassOff)));
}

std::vector<NodeRun> ParseTrace(std::string_view metadata) {
  std::vector<NodeRun> runs;
  for (const Message& device : Message(metadata).Child(kStepStats).Children(kDeviceStats)) {
    for (const Message& node : device.Children(kNodeStats)) {
      NodeRun& run = runs.emplace_back();
      run.name = node.Bytes(kName);
      const std::string_view label = node.Bytes(kLabel);  // "name = Op(inputs)"
      const size_t equals = label.find(" = ");
      const std::string_view call = equals == label.npos ? "<>" : label.substr(equals + 3);
      run.op = call.substr(0, call.find('('));
      run.start_us = node.Int(kStart);
      run.duration_us = node.Int(kDuration);
      for (const Message& output : node.Children(kOutput)) {
        run.output_bytes += output.Child(kDescription).Child(kAllocation).Int(kRequestedBytes);
      }
    }
  }
  return runs;
}

// The attributes that say how many inputs or outputs an op has.
Names CountAttributes(TF_Graph* registry, const std::string& op) {
  const BufferHandle bytes(TF_NewBuffer());
  TF_GraphGetOpDef(registry, op.c_str(), bytes.get(), Status());
  const Message definition(View(*bytes));
  Names names;
  for (const int field : {kInputArgument, kOutputArgument}) {
    for (const Message& argument : definition.Children(field)) {
      names.emplace_back(argument.Bytes(kCountAttribute));
    }
  }
  return names;
}

// TensorFlow makes a list as long as an attribute says, before it checks anything.
void CheckPortCounts(TF_Graph* registry, const GraphDef& graph) {
  constexpr int64_t kMaxPorts = 1'000'000;
  std::map<std::string, Names> by_op;
  const auto check = [&](const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      if (!by_op.count(node.op)) by_op[node.op] = CountAttributes(registry, node.op);
      for (const std::string& attribute : by_op[node.op]) {
        Require(node.IntOr(attribute, 0) <= kMaxPorts, "node '", node.name, "' has over ",
                kMaxPorts, " inputs or outputs: export the graph again");
      }
    }
  };
  check(graph.nodes());
  for (const auto& [name, body] : graph.functions()) check(body.nodes);
}

}  // namespace

Session::Session(const GraphDef& graph, int threads, bool xla) {
  CheckPortCounts(graph_.get(), graph);
  Status status;
  const TF_Buffer serialized = {graph.serialized().data(), graph.serialized().size(), nullptr};
  const Handle<TF_ImportGraphDefOptions, TF_DeleteImportGraphDefOptions> import_options(
      TF_NewImportGraphDefOptions());
  TF_GraphImportGraphDef(graph_.get(), &serialized, import_options.get(), status);
  status.Check("TensorFlow cannot load --graph: ");

  std::string config = CpuOnlyConfig() +
                       PoolConfig(kIntraOpThreads, threads, "TF_NUM_INTRAOP_THREADS") +
                       PoolConfig(kInterOpThreads, threads, "TF_NUM_INTEROP_THREADS");
  if (xla) config += XlaConfig();
  const Handle<TF_SessionOptions, TF_DeleteSessionOptions> options(TF_NewSessionOptions());
  TF_SetConfig(options.get(), config.data(), config.size(), status);
  status.Check();
  session_ = TF_NewSession(graph_.get(), options.get(), status);
  status.Check();
}

Session::~Session() { TF_DeleteSession(session_, Status()); }

TF_Operation* Session::Operation(const std::string& name) const {
  return TF_GraphOperationByName(graph_.get(), Edge(name).node.c_str());
}

TF_Output Session::Output(const std::string& name, const char* flag) const {
  const TF_Output output = {Operation(name), Edge(name).port};
  Require(output.index >= 0 && output.index < TF_OperationNumOutputs(output.oper), flag, " names '",
          name, "', but that node has no such output");
  return output;
}

std::optional<Shape> Session::StaticShape(TF_Output tensor) const {
  const int rank = TF_GraphGetTensorNumDims(graph_.get(), tensor, Status());
  if (rank < 0) return std::nullopt;
  Shape shape(rank);
  TF_GraphGetTensorShape(graph_.get(), tensor, shape.data(), rank, Status());
  return shape;
}

std::vector<TensorHandle> Session::Run(const Request& request, std::vector<NodeRun>* trace) {
  static const std::string kTraceOptions = IntField(kTraceLevel, kSoftwareTrace);
  const TF_Buffer options = {kTraceOptions.data(), kTraceOptions.size(), nullptr};
  const BufferHandle metadata(trace ? TF_NewBuffer() : nullptr);
  std::vector<TF_Tensor*> results(request.outputs.size());
  Status status;
  TF_SessionRun(session_, trace ? &options : nullptr, request.inputs.data(), request.values.data(),
                request.inputs.size(), request.outputs.data(), results.data(), results.size(),
                request.targets.data(), request.targets.size(), metadata.get(), status);
  status.Check(request.failure_context);
  if (trace) *trace = ParseTrace(View(*metadata));
  return {results.begin(), results.end()};
}

}  // namespace graphpress
