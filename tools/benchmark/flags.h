#ifndef GRAPHPRESS_TOOLS_BENCHMARK_FLAGS_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_FLAGS_H_

#include <optional>
#include <string>

namespace graphpress {

// Where one of the layer flags is empty, the graph supplies it.
struct Flags {
  std::string graph = "/data/local/tmp/tensorflow_inception_graph.pb";
  std::string runtime;
  std::string input_layer, input_layer_type, input_layer_values;
  std::optional<std::string> input_layer_shape;  // An empty one means a scalar.
  std::string output_layer, target_layer, init_ops;
  int max_num_runs = 1000;
  double max_time = 10;
  double inference_delay = -1;
  double inter_benchmark_delay = -1;
  int warmup_runs = 1;
  int num_threads = -1;
  bool xla = false;
  std::string benchmark_name, output_prefix, output_json;
  bool show_run_order = true, show_time = true, show_memory = true;
  bool show_type = true, show_summary = true;
  bool show_sizes = false, show_flops = false;
  int run_order_limit = 0, time_limit = 10, memory_limit = 10;
};

extern const char kUsage[];

// Needs no C++ runtime.
bool AsksForHelp(int argc, char** argv);

Flags ParseFlags(int argc, char** argv);

// `flag` names the source of the text in an error.
double ParseNumber(const std::string& text, const std::string& flag);
int ParseInt(const std::string& text, const std::string& flag);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_FLAGS_H_
