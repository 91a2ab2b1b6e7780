#include "tools/benchmark/flags.h"

#include <strings.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>
#include <variant>

#include "tools/benchmark/runtime.h"
#include "tools/engine/threads/thread_pool.h"

namespace graphpress {

const char kUsage[] = R"(Times a float or 8-bit GraphDef, as a whole and layer by layer.

example: benchmark_model --graph=int8.pb --num_threads=2

  --graph                   A GraphDef. `graphpress benchmark_model` takes any form of model.
  --runtime                 tensorflow, or engine: ours alone, as on a phone. (tensorflow on a host)
  --input_layer             Inputs, with commas. These four are read from the graph by default.
  --input_layer_type        float, int32, int64, uint8, quint8, bool or string, for each input.
  --input_layer_shape       Sizes with commas, and inputs with colons: 1,224,224,3:1,10
  --output_layer            Outputs, with commas.
  --input_layer_values      Each input's first values, written like shapes. The rest are zero.
  --init_ops                Nodes to run once, first.
  --target_layer            Nodes to run each time without fetching them.
  --num_threads             (-1: all CPUs, within a cgroup's quota)
  --xla                     Compile the float parts with XLA, in 3 or more warm-up runs. (false)
  --max_num_runs            Runs of each timed phase; 0 for no limit. (1000)
  --max_time                Seconds for each timed phase. (10)
  --warmup_runs             (1)
  --inference_delay, --inter_benchmark_delay    Seconds between runs, and between phases.
  --show_run_order, --show_time, --show_memory, --show_type, --show_summary    Tables. (true)
  --run_order_limit, --time_limit, --memory_limit    Their rows; 0 for all. (0, 10, 10)
  --show_sizes, --show_flops    Each node's output size; the graph's arithmetic. (false)
  --output_json             Also write the results to this file.
  --benchmark_name, --output_prefix    With both, write TensorFlow's benchmark entries.

On an Android device, through adb. These need the command `graphpress benchmark_model`:
  --device[=SERIAL]         Repeat --graph for a table. (ANDROID_SERIAL, or the only device)
  --device_abi              arm64-v8a, armeabi-v7a or x86_64. (the device's own)
  --device_binary           A benchmark_model built for Android. (built in the checkout)
)";

namespace {

using Target = std::variant<std::string*, std::optional<std::string>*, int*, double*, bool*>;

std::map<std::string, Target> Targets(Flags& flags) {
#define FLAG(name)     \
  {                    \
    #name, &flags.name \
  }
  return {FLAG(graph),
          FLAG(runtime),
          FLAG(input_layer),
          FLAG(input_layer_type),
          FLAG(input_layer_shape),
          FLAG(input_layer_values),
          FLAG(output_layer),
          FLAG(target_layer),
          FLAG(init_ops),
          FLAG(max_num_runs),
          FLAG(max_time),
          FLAG(inference_delay),
          FLAG(inter_benchmark_delay),
          FLAG(warmup_runs),
          FLAG(num_threads),
          FLAG(xla),
          FLAG(benchmark_name),
          FLAG(output_prefix),
          FLAG(output_json),
          FLAG(show_run_order),
          FLAG(show_time),
          FLAG(show_memory),
          FLAG(show_type),
          FLAG(show_summary),
          FLAG(show_sizes),
          FLAG(show_flops),
          FLAG(run_order_limit),
          FLAG(time_limit),
          FLAG(memory_limit),
          // The names that older releases of the original had.
          {"num_runs", &flags.max_num_runs},
          {"run_delay", &flags.inference_delay}};
#undef FLAG
}

struct Assign {
  void operator()(std::string* target) const { *target = text; }
  void operator()(std::optional<std::string>* target) const { *target = text; }
  void operator()(int* target) const { *target = ParseInt(text, flag); }
  void operator()(double* target) const { *target = ParseNumber(text, flag); }
  void operator()(bool* target) const {
    *target = text == "1" || strcasecmp(text.c_str(), "true") == 0;
    Require(*target || text == "0" || strcasecmp(text.c_str(), "false") == 0, flag,
            " takes true or false, or 1 or 0, not '", text, "'");
  }

  std::string flag, text;
};

}  // namespace

bool AsksForHelp(int argc, char** argv) {
  for (int i = 1; i < argc; ++i) {
    if (std::strcmp(argv[i], "--help") == 0 || std::strcmp(argv[i], "-h") == 0) return true;
  }
  return false;
}

Flags ParseFlags(int argc, char** argv) {
  Flags flags;
  const std::map<std::string, Target> targets = Targets(flags);
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    Require(argument.rfind("--", 0) == 0, "'", argument, "' is not a flag: write --flag=value");
    const size_t equals = argument.find('=');
    const std::string flag = argument.substr(0, equals);
    const auto found = targets.find(flag.substr(2));
    Require(flag.rfind("--device", 0) != 0, flag,
            " is for the Python entry point: run `graphpress benchmark_model` with the same flags");
    if (found == targets.end()) {
      std::vector<std::string> names;
      for (const auto& [name, target] : targets) names.push_back("--" + name);
      Fail(flag, " is not a flag; the nearest are ", Nearest(flag, names));
    }
    const bool is_bare = equals == argument.npos;
    Require(!is_bare || std::holds_alternative<bool*>(found->second), flag,
            " needs a value: write ", flag, "=value");
    std::visit(Assign{flag, is_bare ? "true" : argument.substr(equals + 1)}, found->second);
  }
  if (flags.runtime.empty()) flags.runtime = kDefaultRuntime;
  Require(flags.runtime == "tensorflow" || flags.runtime == "engine",
          "--runtime takes tensorflow or engine, not '", flags.runtime, "'");
  Require(!flags.xla || flags.runtime == "tensorflow",
          "--xla is part of TensorFlow: leave it out, or use --runtime=tensorflow on a host");
  Require(flags.num_threads <= kMaxThreads, "--num_threads is over the limit: give at most ",
          kMaxThreads);
  Require(flags.output_prefix.empty() || !flags.benchmark_name.empty(),
          "--output_prefix writes nothing alone: give --benchmark_name too");
  // XLA compiles a cluster only once it has been asked for it a few times.
  if (flags.xla) flags.warmup_runs = std::max(flags.warmup_runs, 3);
  Require(flags.max_num_runs > 0 || flags.max_time > 0,
          "give a positive --max_num_runs or --max_time, or the benchmark would never end");
  return flags;
}

double ParseNumber(const std::string& text, const std::string& flag) {
  char* end;
  const double value = std::strtod(text.c_str(), &end);
  Require(!text.empty() && !*end && std::isfinite(value), flag, " takes numbers, not '", text, "'");
  return value;
}

int ParseInt(const std::string& text, const std::string& flag) {
  const double value = ParseNumber(text, flag);
  Require(value == std::floor(value) && std::abs(value) <= INT32_MAX, flag,
          " takes whole numbers of 32 bits, not '", text, "'");
  return value;
}

}  // namespace graphpress
