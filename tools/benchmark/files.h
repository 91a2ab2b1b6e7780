#ifndef GRAPHPRESS_TOOLS_BENCHMARK_FILES_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_FILES_H_

#include <string>

namespace graphpress {

// Returns a serialized GraphDef that has nodes. The file may be binary or, on a host, text.
std::string ReadGraph(const std::string& path);

// Refuses an output path before the work of making its contents.
void CheckWritable(const std::string& path, const std::string& graph);

// Writes the whole file or, on any failure, leaves what was there.
void WriteFile(const std::string& path, const std::string& contents, const std::string& graph);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_FILES_H_
