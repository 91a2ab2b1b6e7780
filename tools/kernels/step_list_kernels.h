// The tasks of products that skip each step that is zero in its own row. Like kernels.h, it defines
// no functions.

#ifndef GRAPHPRESS_TOOLS_KERNELS_STEP_LIST_KERNELS_H_
#define GRAPHPRESS_TOOLS_KERNELS_STEP_LIST_KERNELS_H_

#include "tools/kernels/kernels.h"

namespace graphpress {

constexpr int kListedRunSteps = 4;

// The blocks of a product, as simd/gemm.h cuts them.
constexpr int kListedBlockRows = 144, kListedBlockSteps = 128, kMostListedBlockRows = 160;

// A run whose sum could pass int16, so that each of its steps is widened.
struct LargeRun {
  uint32_t codes[kListedRunSteps];
  uint16_t offsets[kListedRunSteps];
  int row;
};

// One block's steps that are not zero, in runs, row after row. Zeros fill a row's last run.
struct StepList {
  uint32_t* codes;
  uint16_t* offsets;  // Of each step's weights.
  struct {
    uint16_t first, end;
  } rows[kMostListedBlockRows];
  LargeRun* large_runs;
  int large_run_count;
};

// How many steps past the last run `list_steps` may touch.
constexpr int kStepListOverrun = 16;

// The arrays need room for every step of every row, in whole runs.
struct StepListTask {
  Rows input;
  int steps;
  int outputs;       // The channels that will share the lists.
  int largest_pair;  // See PackedFilter.
  StepList* lists;   // [blocks of rows][blocks of steps]
  uint32_t* codes;
  uint16_t* offsets;
  LargeRun* large_runs;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_STEP_LIST_KERNELS_H_
