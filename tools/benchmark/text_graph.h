#ifndef GRAPHPRESS_TOOLS_BENCHMARK_TEXT_GRAPH_H_
#define GRAPHPRESS_TOOLS_BENCHMARK_TEXT_GRAPH_H_

#include <string>
#include <string_view>

namespace graphpress {

// Serializes a GraphDef in protobuf's text format. The result is empty if the text is not one.
std::string TextGraphToBinary(std::string_view text);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_BENCHMARK_TEXT_GRAPH_H_
