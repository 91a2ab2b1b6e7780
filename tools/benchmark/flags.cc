#include "tools/benchmark/flags.h"

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <map>
#include <numeric>
#include <variant>

#include "tools/engine/error.h"

namespace graphpress {

const char kUsage[] = R"(Times a float or 8-bit GraphDef, as a whole and layer by layer.

example: benchmark_model --graph=int8.pb --num_threads=2

  --graph                   The GraphDef, binary or text.
  --input_layer             Inputs, with commas. These four are read from the graph by default.
  --input_layer_type        float, int32, int64, uint8, quint8, bool or string, for each input.
  --input_layer_shape       Sizes with commas, and inputs with colons: 1,224,224,3:1,10
  --output_layer            Outputs, with commas.
  --input_layer_values      Each input's first values, written like shapes. The rest are zero.
  --init_ops                Nodes to run once, first.
  --target_layer            Nodes to run each time without fetching them.
  --num_threads             (-1: all CPUs)
  --max_num_runs            Runs of each timed phase; 0 for no limit. (1000)
  --max_time                Seconds for each timed phase. (10)
  --warmup_runs             (1)
  --inference_delay, --inter_benchmark_delay    Seconds between runs, and between phases.
  --show_run_order, --show_time, --show_memory, --show_type, --show_summary    Tables. (true)
  --run_order_limit, --time_limit, --memory_limit    Their rows; 0 for all. (0, 10, 10)
  --show_sizes, --show_flops    Each node's output size; the graph's arithmetic. (false)
  --output_json             Also write the results to this file.
  --benchmark_name, --output_prefix    With both, write TensorFlow's benchmark entries.
)";

namespace {

using Target = std::variant<std::string*, std::optional<std::string>*, int*, double*, bool*>;

std::map<std::string, Target> Targets(Flags& flags) {
#define FLAG(name)     \
  {                    \
    #name, &flags.name \
  }
  return {FLAG(graph),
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
    *target = text == "true" || text == "True" || text == "1";
    Require(*target || text == "false" || text == "False" || text == "0", flag,
            " takes true or false, not '", text, "'");
  }

  std::string flag, text;
};

size_t EditDistance(const std::string& a, const std::string& b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter != b[i - 1]);
      diagonal = row[i];
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

}  // namespace

Flags ParseFlags(int argc, char** argv) {
  Flags flags;
  const std::map<std::string, Target> targets = Targets(flags);
  for (int i = 1; i < argc; ++i) {
    const std::string argument = argv[i];
    Require(argument.rfind("--", 0) == 0, "'", argument, "' is not a flag: write --flag=value");
    const size_t equals = argument.find('=');
    const std::string flag = argument.substr(0, equals);
    const auto found = targets.find(flag.substr(2));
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
  Require(flags.max_num_runs > 0 || flags.max_time > 0,
          "give a positive --max_num_runs or --max_time, or the benchmark would never end");
  return flags;
}

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> parts(text.empty() ? 0 : 1);
  for (char letter : text) {
    if (letter == separator) {
      parts.emplace_back();
    } else if (letter != ' ' || !parts.back().empty()) {
      parts.back() += letter;
    }
  }
  return parts;
}

std::string Join(const std::vector<std::string>& parts, const char* separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += (i ? separator : "") + parts[i];
  return text;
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

std::string Nearest(const std::string& name, std::vector<std::string> names) {
  std::vector<std::pair<size_t, std::string>> ranked;
  for (std::string& known : names) {
    const size_t in_scope = EditDistance(name, known.substr(known.rfind('/') + 1)) + 1;
    ranked.emplace_back(std::min(EditDistance(name, known), in_scope), "'" + known + "'");
  }
  std::sort(ranked.begin(), ranked.end());
  names.clear();
  for (size_t i = 0; i < std::min<size_t>(ranked.size(), 3); ++i) names.push_back(ranked[i].second);
  return Join(names, ", ");
}

}  // namespace graphpress
