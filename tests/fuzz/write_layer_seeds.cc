// Writes small graphs of one 8-bit layer each into a folder.

#include <fstream>

#include "tests/engine/case.h"

int main(int, char** argv) {
  constexpr int kEach = 6, kTries = 40;
  int count = 0;
  for (const graphpress::Sweep& sweep : graphpress::Sweeps()) {
    std::vector<std::pair<size_t, std::string>> by_size;
    for (int i = 0; i < kTries; ++i) {
      const graphpress::Case layer = sweep.make();
      const std::string graph = layer.GraphOfRegion();
      by_size.emplace_back(graph.size() + layer.Run(graphpress::kReferenceKernels, 1).size(),
                           graph);
    }
    std::sort(by_size.begin(), by_size.end());
    for (int i = 0; i < kEach; ++i) {
      std::ofstream(std::string(argv[1]) + "/layer" + std::to_string(count++))
          << by_size[2 * i].second;
    }
  }
}
