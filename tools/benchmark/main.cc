// benchmark_model: times a graph in three phases, which are warm-up, plain and traced.

#include <atomic>
#include <chrono>
#include <cmath>
#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <iostream>
#include <thread>

#include "tools/benchmark/files.h"
#include "tools/benchmark/reports.h"
#include "tools/benchmark/tables.h"
#include "tools/benchmark/workload.h"

namespace graphpress {
namespace {

void Pause(double seconds) {
  if (seconds > 0) std::this_thread::sleep_for(std::chrono::duration<double>(seconds));
}

// `timed_call` returns its microseconds. A limit that is not positive is no limit.
template <typename TimedCall>
Series RunPhase(const Flags& flags, int max_runs, double max_seconds, const TimedCall& timed_call) {
  Series series;
  for (double total_us = 0; (max_runs <= 0 || static_cast<int>(series.values.size()) < max_runs) &&
                            (max_seconds <= 0 || total_us < max_seconds * 1e6);) {
    total_us += series.values.emplace_back(timed_call());
    Pause(flags.inference_delay);
  }
  return series;
}

void PrintSettings(const Flags& flags, const Workload& workload, const Results& results) {
  Names names, shapes, types;
  for (const Input& input : workload.inputs) {
    const std::string shape = ToString(input.shape);
    names.push_back(input.name);
    shapes.push_back(shape.substr(1, shape.size() - 2));
    types.push_back(input.type.name);
  }
  const auto print = [](const char* name, const auto& value) {
    std::cerr << name << ": [" << value << "]\n";
  };
  print("Graph", flags.graph);
  print("Init ops", flags.init_ops);
  print("Input layers", Join(names, ","));
  print("Input shapes", Join(shapes, ":"));
  print("Input types", Join(types, ","));
  print("Output layers", Join(workload.output_names, ","));
  print("Target layers", flags.target_layer);
  print("Num runs", flags.max_num_runs);
  print("Inter-inference delay (seconds)", flags.inference_delay);
  print("Inter-benchmark delay (seconds)", flags.inter_benchmark_delay);
  print("Num threads", flags.num_threads);
  print("Benchmark name", flags.benchmark_name);
  print("Output prefix", flags.output_prefix);
  print("Show sizes", flags.show_sizes);
  print("Warmup runs", flags.warmup_runs);
  print("Runtime", flags.runtime);
  print("Kernel path", results.kernel_path);
  std::cerr << "Initialized session in " << results.initialization_us / 1e6 << "s\n";
}

void Measure(const Flags& flags, const Workload& workload, Runtime& runtime, Results& results) {
  const auto plain_call = [&] { return Microseconds([&] { runtime.Run(); }); };
  const auto traced_call = [&] {
    double microseconds;
    results.profile.AddCall(runtime.Trace(microseconds));
    return microseconds;
  };
  if (flags.warmup_runs > 0) results.warmup = RunPhase(flags, flags.warmup_runs, 0, plain_call);
  // Not before, so that a graph that cannot run gives nothing but its error.
  PrintSettings(flags, workload, results);
  std::cerr << "Warm-up:\n" << results.warmup.ToString() << "\n";

  Pause(flags.inter_benchmark_delay);
  results.plain = RunPhase(flags, flags.max_num_runs, flags.max_time, plain_call);
  std::cerr << "Without detailed stat logging:\n" << results.plain.ToString() << "\n";

  Pause(flags.inter_benchmark_delay);
  results.traced = RunPhase(flags, flags.max_num_runs, flags.max_time, traced_call);
  std::cerr << "With detailed stat logging:\n" << results.traced.ToString() << "\n";

  if (!flags.show_flops) return;
  results.flops = 2 * runtime.OtherMultiplyAdds();
  for (const NodeSummary& node : results.profile.InRunOrder()) {
    results.flops += 2 * std::llround(node.multiply_adds);
  }
}

// Ctrl-C or a kill takes effect once this goes. Masking fails, as another thread takes the signal.
class PostponedSignals {
 public:
  PostponedSignals() {
    for (auto& [number, before] : handlers_) {
      before = std::signal(number, [](int number) { arrived_ = number; });
    }
  }
  ~PostponedSignals() {
    for (const auto& [number, before] : handlers_) std::signal(number, before);
    if (arrived_) std::raise(arrived_);
  }

 private:
  static inline std::atomic<int> arrived_ = 0;
  std::pair<int, void (*)(int)> handlers_[3] = {{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}};
};

void Benchmark(const Flags& flags) {
  const bool writes_entries = !flags.benchmark_name.empty() && !flags.output_prefix.empty();
  if (writes_entries) CheckWritable(flags.output_prefix + "entry", flags.graph);
  if (!flags.output_json.empty()) CheckWritable(flags.output_json, flags.graph);
  const GraphDef graph(ReadGraph(flags.graph));
  for (const std::string& name : Split(flags.init_ops, ',')) graph.Find(name, "--init_ops");
  const MakeRuntime make = flags.runtime == "engine" ? MakeEngineRuntime : LoadTensorFlow();

  Results results;
  std::unique_ptr<Runtime> runtime;
  results.initialization_us = Microseconds([&] { runtime = make(graph, flags); });
  results.kernel_path = runtime->KernelPath();
  const Workload workload(flags, graph, *runtime);
  results.initialization_us += Microseconds([&] { runtime->Load(workload); });
  Measure(flags, workload, *runtime, results);

  PrintResults(flags, results, std::cerr);
  const PostponedSignals postponed;
  if (writes_entries) WriteBenchmarkEntries(flags, results);
  if (!flags.output_json.empty()) WriteJson(flags, results);
}

}  // namespace
}  // namespace graphpress

int main(int argc, char** argv) {
  if (graphpress::AsksForHelp(argc, argv)) return !(std::cout << graphpress::kUsage);
  std::signal(SIGXFSZ, SIG_IGN);  // A limit on the size of files then acts as a full disk does.
  try {
    // `bazel run` starts a tool in its runfiles, and names the user's folder here.
    if (const char* folder = std::getenv("BUILD_WORKING_DIRECTORY")) {
      std::filesystem::current_path(folder);
    }
    graphpress::Benchmark(graphpress::ParseFlags(argc, argv));
    return 0;
  } catch (const std::bad_alloc&) {
    std::cerr << "error: there is not enough memory: give a smaller --input_layer_shape\n";
    return 255;
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << "\n";
    return 255;
  }
}
