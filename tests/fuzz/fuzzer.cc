// libFuzzer's entry points, for the check that GRAPHPRESS_CHECK names.

#include "tests/fuzz/checks.h"
#include "tests/fuzz/mutation.h"

extern "C" {

size_t LLVMFuzzerMutate(char* data, size_t size, size_t max_size);

int LLVMFuzzerTestOneInput(const char* data, size_t size) {
  graphpress::GRAPHPRESS_CHECK({data, size});
  return 0;
}

size_t LLVMFuzzerCustomCrossOver(const char* data, size_t size, const char* other,
                                 size_t other_size, char* result, size_t max_size, unsigned seed) {
  return graphpress::Mutated({data, size}, {other, other_size}, seed).copy(result, max_size);
}

size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t max_size, unsigned seed) {
  if (seed % 8 == 0) return LLVMFuzzerMutate(data, size, max_size);
  return LLVMFuzzerCustomCrossOver(data, size, data, size, data, max_size, seed);
}
}
