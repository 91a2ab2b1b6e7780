// Makes sums in int16 exact, for instruction sets whose fastest multiply gives int16.
//
// A lane takes the products of one pair of weights per step. Inputs are at most 255, so it cannot
// overflow while the positive weights that it has met sum to at most 128, and the negative ones to
// at least -128. Integer sums may be taken in any order, so we gather steps into runs that keep
// every lane within those bounds; the kernel widens to int32 only at the end of a run.

#ifndef GRAPHPRESS_TOOLS_KERNELS_INT16_RUNS_H_
#define GRAPHPRESS_TOOLS_KERNELS_INT16_RUNS_H_

#include <cstddef>
#include <cstdint>
#include <numeric>
#include <vector>

namespace graphpress {

constexpr int kMaxInt16StepBytes = 64;

// The steps of one panel, in the order in which the kernel takes them.
struct Steps {
  Steps(int count, int bytes) : bytes(bytes), weights(size_t(count) * bytes), ids(count) {
    std::iota(ids.begin(), ids.end(), 0);
  }
  int8_t* operator[](size_t step) { return &weights[step * bytes]; }

  int bytes;  // Of one step's weights.
  std::vector<int8_t> weights;
  std::vector<int32_t> ids;
};

// Reorders `steps` into runs, shortest first, and returns their lengths. A step with a pair that
// would overflow by itself becomes two steps.
std::vector<uint8_t> ArrangeInInt16Runs(Steps& steps);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_INT16_RUNS_H_
