// Changes a GraphDef so that it mostly stays a protocol buffer, and so gets past the reader.

#ifndef GRAPHPRESS_TESTS_FUZZ_MUTATION_H_
#define GRAPHPRESS_TESTS_FUZZ_MUTATION_H_

#include <string>
#include <string_view>

namespace graphpress {

// The result may take nodes, attributes and names from `other`.
std::string Mutated(std::string_view graph_def, std::string_view other, unsigned seed);

}  // namespace graphpress

#endif  // GRAPHPRESS_TESTS_FUZZ_MUTATION_H_
