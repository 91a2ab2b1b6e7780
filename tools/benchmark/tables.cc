#include "tools/benchmark/tables.h"

#include <algorithm>
#include <cmath>
#include <iomanip>
#include <sstream>

namespace graphpress {
namespace {

using Nodes = std::vector<NodeSummary>;

struct Column {
  const char* title;
  int width;
};

std::string Fixed(double value, int decimals = 3) {
  std::ostringstream text;
  text << std::fixed << std::setprecision(decimals) << value;
  return text.str();
}

// Each row may have one cell more than there are columns, which is not aligned.
void PrintTable(const char* title, const std::vector<Column>& columns, const char* last_title,
                std::vector<std::vector<std::string>> rows, std::ostream& out) {
  const std::string rule(30, '=');
  out << rule << " " << title << " " << rule << "\n";
  std::vector<std::string> titles;
  for (const Column& column : columns) titles.push_back(column.title);
  if (last_title) titles.push_back(last_title);
  rows.insert(rows.begin(), titles);
  for (const std::vector<std::string>& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      out << "\t" << std::setw(i < columns.size() ? columns[i].width : 0) << row[i];
    }
    out << "\n";
  }
  out << "\n";
}

Nodes Descending(Nodes nodes, double NodeSummary::* figure) {
  std::stable_sort(nodes.begin(), nodes.end(),
                   [&](const auto& a, const auto& b) { return a.*figure > b.*figure; });
  return nodes;
}

std::string Percent(double part, double whole) {
  return Fixed(whole ? 100 * part / whole : 0) + "%";
}

void PrintNodes(const char* title, Nodes nodes, int limit, double total_us, std::ostream& out) {
  if (limit > 0 && nodes.size() > static_cast<size_t>(limit)) nodes.resize(limit);
  std::vector<std::vector<std::string>> rows;
  double cumulative_us = 0;
  for (const NodeSummary& node : nodes) {
    cumulative_us += node.mean_us;
    rows.push_back({node.op, Fixed(node.start_us / 1e3), Fixed(node.first_us / 1e3),
                    Fixed(node.mean_us / 1e3), Percent(node.mean_us, total_us),
                    Percent(cumulative_us, total_us), Fixed(node.output_bytes / 1e3),
                    Fixed(node.times_called, 0), node.name});
  }
  PrintTable(title,
             {{"[node type]", 24},
              {"[start]", 17},
              {"[first]", 9},
              {"[avg ms]", 9},
              {"[%]", 8},
              {"[cdf%]", 8},
              {"[mem KB]", 10},
              {"[times called]", 9}},
             "[Name]", rows, out);
}

void PrintTypes(const Nodes& nodes, double total_us, std::ostream& out) {
  std::map<std::string, NodeSummary> sums;
  std::map<std::string, int> counts;
  for (const NodeSummary& node : nodes) {
    NodeSummary& sum = sums[node.op];
    sum.op = node.op;
    sum.mean_us += node.mean_us;
    sum.output_bytes += node.output_bytes;
    sum.times_called += node.times_called;
    ++counts[node.op];
  }
  Nodes types;
  for (const auto& [op, sum] : sums) types.push_back(sum);
  std::vector<std::vector<std::string>> rows;
  double cumulative_us = 0;
  for (const NodeSummary& type : Descending(types, &NodeSummary::mean_us)) {
    cumulative_us += type.mean_us;
    rows.push_back({type.op, std::to_string(counts[type.op]), Fixed(type.mean_us / 1e3),
                    Percent(type.mean_us, total_us), Percent(cumulative_us, total_us),
                    Fixed(type.output_bytes / 1e3), Fixed(type.times_called, 0)});
  }
  out << "Number of nodes executed: " << nodes.size() << "\n";
  PrintTable("Summary by node type",
             {{"[Node type]", 24},
              {"[count]", 9},
              {"[avg ms]", 10},
              {"[avg %]", 11},
              {"[cdf %]", 11},
              {"[mem KB]", 10},
              {"[times called]", 10}},
             nullptr, rows, out);
}

std::string Abbreviated(double value) {
  size_t unit = 0;
  for (; value >= 1000 && unit < 4; ++unit) value /= 1000;
  return unit ? Fixed(value, 2) + " kMBT"[unit] : Fixed(value, 0);
}

}  // namespace

void PrintResults(const Flags& flags, const Results& results, std::ostream& out) {
  out << "Average inference timings in us: Warmup: " << std::llround(results.warmup.Mean())
      << ", no stats: " << std::llround(results.plain.Mean())
      << ", with stats: " << std::llround(results.traced.Mean()) << "\n";
  out << "Percentiles in us, no stats:";
  for (int percent : kPercentiles) {
    out << " p" << percent << "=" << std::llround(results.plain.Percentile(percent));
  }
  out << "\n";

  const Profile& profile = results.profile;
  const Nodes nodes = profile.InRunOrder();
  const double total_us = profile.total_us().Mean();
  if (flags.show_run_order) PrintNodes("Run Order", nodes, flags.run_order_limit, total_us, out);
  if (flags.show_time) {
    PrintNodes("Top by Computation Time", Descending(nodes, &NodeSummary::mean_us),
               flags.time_limit, total_us, out);
  }
  if (flags.show_memory) {
    PrintNodes("Top by Memory Use", Descending(nodes, &NodeSummary::output_bytes),
               flags.memory_limit, total_us, out);
  }
  if (flags.show_type) PrintTypes(nodes, total_us, out);
  if (flags.show_summary) {
    out << "Timings (microseconds): " << profile.total_us().ToString() << "\n"
        << "Memory (bytes): " << profile.total_bytes().ToString() << "\n"
        << nodes.size() << " nodes observed\n";
  }
  if (flags.show_sizes) {
    std::vector<std::vector<std::string>> rows;
    for (const NodeSummary& node : nodes) {
      rows.push_back({node.op, Fixed(node.output_bytes / node.times_called, 0), node.name});
    }
    PrintTable("Node output tensor sizes in run order", {{"[node type]", 24}, {"[bytes]", 12}},
               "[Name]", rows, out);
  }
  if (flags.show_flops) {
    out << "FLOPs estimate: " << Abbreviated(results.flops) << "\n"
        << "FLOPs/second: " << Abbreviated(results.flops / results.plain.Mean() * 1e6) << "\n";
  }
}

}  // namespace graphpress
