#include "tools/benchmark/profile.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>
#include <sstream>

namespace graphpress {

double Series::Sum() const { return std::accumulate(values.begin(), values.end(), 0.0); }

double Series::Mean() const { return values.empty() ? 0 : Sum() / values.size(); }

double Series::Deviation() const {
  const double mean = Mean();
  double squares = 0;
  for (double value : values) squares += (value - mean) * (value - mean);
  return values.empty() ? 0 : std::sqrt(squares / values.size());
}

double Series::Percentile(double percent) const {
  if (values.empty()) return 0;
  std::vector<double> sorted = values;
  std::sort(sorted.begin(), sorted.end());
  return sorted[std::max(std::ceil(percent * sorted.size() / 100), 1.0) - 1];
}

std::string Series::ToString() const {
  std::ostringstream text;
  text << "count=" << values.size();
  if (values.empty()) return text.str();
  const auto add = [&](const char* name, double value) {
    text << " " << name << "=" << std::llround(value);
  };
  if (Percentile(0) == Percentile(100)) {
    add("curr", values.back());
    return text.str() + (values.size() > 1 ? "(all same)" : "");
  }
  add("first", values.front());
  add("curr", values.back());
  add("min", Percentile(0));
  add("max", Percentile(100));
  add("avg", Mean());
  add("std", Deviation());
  add("p5", Percentile(5));
  add("median", Percentile(50));
  add("p95", Percentile(95));
  return text.str();
}

std::vector<NodeRun> ExpandRegions(const std::vector<NodeRun>& nodes,
                                   std::map<std::string, std::vector<NodeRun>> layers) {
  std::vector<NodeRun> runs;
  for (const NodeRun& node : nodes) {
    const auto inside = layers.find(node.name);
    if (inside == layers.end()) {
      runs.push_back(node);
      continue;
    }
    double start = node.start_us;
    for (NodeRun& layer : inside->second) {
      layer.start_us = start;
      start += layer.duration_us;
      runs.push_back(layer);
    }
    inside->second.clear();  // In a loop, the node comes again.
  }
  // A region's output keeps its layer's name through an Identity, which is not worth a second row.
  std::set<std::string> layer_names;
  for (const NodeRun& run : runs) {
    if (run.op != "Identity") layer_names.insert(run.name);
  }
  const auto is_alias = [&](const NodeRun& run) {
    return run.op == "Identity" && layer_names.count(run.name);
  };
  runs.erase(std::remove_if(runs.begin(), runs.end(), is_alias), runs.end());
  return runs;
}

void Profile::AddCall(const std::vector<NodeRun>& runs) {
  double origin = INFINITY, microseconds = 0, bytes = 0;
  for (const NodeRun& run : runs) origin = std::min(origin, run.start_us);
  for (const NodeRun& run : runs) {
    NodeSummary& sum = sums_.try_emplace(run.name, NodeSummary{run.name, run.op}).first->second;
    if (total_us_.values.empty()) sum.first_us += run.duration_us;
    sum.start_us += run.start_us - origin;
    sum.mean_us += run.duration_us;
    sum.output_bytes += run.output_bytes;
    sum.multiply_adds += run.multiply_adds;
    ++sum.times_called;
    microseconds += run.duration_us;
    bytes += run.output_bytes;
  }
  total_us_.values.push_back(microseconds);
  total_bytes_.values.push_back(bytes);
}

std::vector<NodeSummary> Profile::InRunOrder() const {
  const double calls = total_us_.values.size();
  std::vector<NodeSummary> nodes;
  for (auto [name, node] : sums_) {
    node.start_us /= node.times_called;
    node.mean_us /= calls;
    node.output_bytes /= calls;
    node.multiply_adds /= calls;
    node.times_called /= calls;
    nodes.push_back(node);
  }
  std::stable_sort(nodes.begin(), nodes.end(),
                   [](const auto& a, const auto& b) { return a.start_us < b.start_us; });
  return nodes;
}

}  // namespace graphpress
