// What the packer does for kernels that sum in int16. The int16_runs.h of avx2 and of arm give the
// reasoning.

#ifndef GRAPHPRESS_TOOLS_KERNELS_INT16_LIMITS_H_
#define GRAPHPRESS_TOOLS_KERNELS_INT16_LIMITS_H_

#include <vector>

#include "tools/kernels/buffer.h"
#include "tools/kernels/kernels.h"

namespace graphpress {

constexpr int kLargestPair = 32767 / 255;  // Of weights, that cannot saturate.

// Moves one weight out of each pair that could saturate by itself. Returns the steps that hold the
// moved weights, and appends to `ids` the steps that they came from.
std::vector<int8_t> SplitLargePairs(int8_t* weights, int steps, size_t step_bytes,
                                    std::vector<int32_t>& ids);

// Gives Panel::safe: inputs with a smaller squared norm cannot overflow a run.
Table<SquaredNorms> SafeSquaredNorms(const int8_t* weights, int steps, size_t step_bytes);

// The same for all of up to kLongestRun steps as one run, for inputs with a zero point.
uint16_t SafeSquaredNormOfRow(const int8_t* weights, int steps, size_t step_bytes);

// Gives Panel::runs, for weights with a lane depth of 2.
std::vector<uint8_t> CutIntoRuns(const int8_t* weights, int steps, size_t step_bytes);

// The most that a pair of weights makes of two inputs between 0 and 1.
int LargestPair(const int8_t* weights, size_t bytes);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_INT16_LIMITS_H_
