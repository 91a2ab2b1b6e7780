// The result files.

#ifndef GRAPHPRESS_TOOLS_BENCHMARK_REPORTS_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_REPORTS_H_

#include "tools/benchmark/flags.h"
#include "tools/benchmark/profile.h"

namespace graphpress {

// Writes --output_json. docs/performance.md lists the fields.
void WriteJson(const Flags& flags, const Results& results);

// Writes one file of BenchmarkEntries for each figure, as TensorFlow's TestReporter does.
void WriteBenchmarkEntries(const Flags& flags, const Results& results);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_REPORTS_H_
