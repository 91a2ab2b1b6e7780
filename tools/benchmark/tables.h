#ifndef GRAPHPRESS_TOOLS_BENCHMARK_TABLES_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_TABLES_H_

#include <ostream>

#include "tools/benchmark/flags.h"
#include "tools/benchmark/profile.h"

namespace graphpress {

// The timing line and the tables, in the original tool's format.
void PrintResults(const Flags& flags, const Results& results, std::ostream& out);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_TABLES_H_
