// What must hold for any bytes: they are refused in one line, or one and two threads give the
// same results. A check aborts if that fails, and else returns the refusal or the results.

#ifndef GRAPHPRESS_TESTS_FUZZ_CHECKS_H_
#define GRAPHPRESS_TESTS_FUZZ_CHECKS_H_

#include <cstdint>
#include <string>
#include <string_view>

namespace graphpress {

struct Verdict {
  bool ran;
  std::string text;
};

// Small, so that no input takes long. What a graph can allocate past it is a finding.
constexpr uint64_t kFuzzMemoryBytes = 4 << 20;

// Both take a GraphDef, and feed each Placeholder what it declares.
// Loads it as a phone does.
Verdict CheckGraph(std::string_view graph_def, uint64_t memory_bytes = kFuzzMemoryBytes);
// Loads its first Int8Region as the op library does. Its results must also be the reference's.
Verdict CheckRegion(std::string_view graph_def, uint64_t memory_bytes = kFuzzMemoryBytes);

}  // namespace graphpress

#endif  // GRAPHPRESS_TESTS_FUZZ_CHECKS_H_
