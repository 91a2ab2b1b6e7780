#include "tools/benchmark/reports.h"

#include <cstdio>

#include "tools/benchmark/files.h"
#include "tools/graphdef/graph_def.h"
#include "tools/graphdef/wire.h"

namespace graphpress {
namespace {

using Members = std::vector<std::pair<std::string, std::string>>;

std::string Quoted(const std::string& text) {
  std::string quoted = "\"";
  for (unsigned char letter : text) {
    char escape[8];
    std::snprintf(escape, sizeof escape, "\\u%04x", letter);
    quoted += letter < ' ' || letter == '"' || letter == '\\' ? escape : std::string(1, letter);
  }
  return quoted + "\"";
}

std::string Number(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.12g", value);
  return text;
}

std::string Object(const Members& members, const char* separator = ", ") {
  std::vector<std::string> parts;
  for (const auto& [name, value] : members) parts.push_back(Quoted(name) + ": " + value);
  return "{" + Join(parts, separator) + "}";
}

std::string Timings(const Series& series) {
  Members members = {{"count", Number(series.values.size())},
                     {"avg_us", Number(series.Mean())},
                     {"std_us", Number(series.Deviation())},
                     {"min_us", Number(series.Percentile(0))},
                     {"max_us", Number(series.Percentile(100))}};
  for (int percent : kPercentiles) {
    members.emplace_back("p" + std::to_string(percent) + "_us", Number(series.Percentile(percent)));
  }
  return Object(members);
}

void WriteEntry(const Flags& flags, const std::string& suffix, int64_t runs, double mean_us) {
  enum Field { kEntry = 1, kName = 1, kIterations = 2, kWallTime = 4 };
  const std::string name = flags.benchmark_name + suffix;
  const std::string entry =
      BytesField(kName, name) + IntField(kIterations, runs) + DoubleField(kWallTime, mean_us / 1e6);
  WriteFile(flags.output_prefix + Join(Split(name, '/'), "__"), BytesField(kEntry, entry),
            flags.graph);
}

}  // namespace

void WriteJson(const Flags& flags, const Results& results) {
  std::vector<std::string> nodes;
  for (const NodeSummary& node : results.profile.InRunOrder()) {
    nodes.push_back(Object(
        {{"name", Quoted(node.name)},
         {"op", Quoted(node.op)},
         {"avg_us", Number(node.mean_us)},
         {"output_bytes", Number(node.output_bytes)},
         {"times_called", Number(node.times_called)},
         {"int8_multiply_adds", Number(node.op.rfind("Int8", 0) == 0 ? node.multiply_adds : 0)}}));
  }
  const Members members = {{"format_version", "1"},
                           {"graph", Quoted(flags.graph)},
                           {"runtime", Quoted(flags.runtime)},
                           {"kernel_path", Quoted(results.kernel_path)},
                           {"num_threads", Number(flags.num_threads)},
                           {"initialization_us", Number(results.initialization_us)},
                           {"warmup", Timings(results.warmup)},
                           {"no_stats", Timings(results.plain)},
                           {"with_stats", Timings(results.traced)},
                           {"flops", results.flops < 0 ? "null" : Number(results.flops)},
                           {"nodes", "[\n  " + Join(nodes, ",\n  ") + "]"}};
  WriteFile(flags.output_json, Object(members, ",\n ") + "\n", flags.graph);
}

void WriteBenchmarkEntries(const Flags& flags, const Results& results) {
  const Series& first_phase = results.warmup.values.empty() ? results.plain : results.warmup;
  const double first_us = first_phase.values.front();
  WriteEntry(flags, "", results.plain.values.size(), results.plain.Mean());
  WriteEntry(flags, "_meta-init", 1, results.initialization_us);
  WriteEntry(flags, "_meta-first-inference", 1, first_us);
  WriteEntry(flags, "_meta-init-plus-first-inference", 1, results.initialization_us + first_us);
  std::map<std::string, double> microseconds_by_op;
  for (const NodeSummary& node : results.profile.InRunOrder()) {
    microseconds_by_op[node.op] += node.mean_us;
  }
  for (const auto& [op, mean_us] : microseconds_by_op) {
    WriteEntry(flags, "_" + op, results.traced.values.size(), mean_us);
  }
}

}  // namespace graphpress
