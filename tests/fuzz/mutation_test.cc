// A short, seeded round of what the fuzzers do.

#include "tests/fuzz/mutation.h"

#include <filesystem>
#include <fstream>
#include <iostream>
#include <random>
#include <set>
#include <sstream>

#include "tests/fuzz/checks.h"

int main(int, char** argv) {
  constexpr int kMutantsOfEach = 60;
  const std::filesystem::directory_iterator folder(argv[1]);
  std::vector<std::string> seeds;
  for (const std::filesystem::path& path :
       std::set<std::filesystem::path>(begin(folder), end(folder))) {
    std::ostringstream bytes;
    bytes << std::ifstream(path).rdbuf();
    const graphpress::Verdict verdict =
        graphpress::CheckGraph(seeds.emplace_back(bytes.str()), 1 << 30);
    if (verdict.ran) continue;
    std::cout << path << " does not run: " << verdict.text << "\n";
    return 1;
  }
  std::mt19937 random(1);
  int ran = 0, refused = 0;
  for (const std::string& seed : seeds) {
    for (int i = 0; i < kMutantsOfEach; ++i) {
      const std::string& other = seeds[random() % seeds.size()];
      const std::string mutant = graphpress::Mutated(seed, other, random());
      ++(graphpress::CheckGraph(mutant).ran ? ran : refused);
      graphpress::CheckRegion(mutant);
    }
  }
  std::cout << ran << " mutants ran, and " << refused << " were refused\n";
  return ran * 10 < refused || refused * 10 < ran || !ran;  // Or the mutations prove little.
}
