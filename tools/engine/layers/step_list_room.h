// Lays out the scratch memory of Kernels::list_steps.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_STEP_LIST_ROOM_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_STEP_LIST_ROOM_H_

#include "tools/engine/layers/layer.h"
#include "tools/kernels/step_list_kernels.h"

namespace graphpress {

class StepListRoom {
 public:
  StepListRoom(int max_rows, int steps)
      : lists_(DivideUp(max_rows, kListedBlockRows) * DivideUp(steps, kListedBlockSteps)),
        runs_(ElementCount({max_rows, DivideUp(steps, kListedRunSteps)})),
        steps_(runs_ * kListedRunSteps + kStepListOverrun) {}

  size_t bytes() const {
    return RoundUp(lists_ * sizeof(StepList) + runs_ * sizeof(LargeRun) +
                       steps_ * (sizeof(uint32_t) + sizeof(uint16_t)),
                   kCacheLineBytes);
  }

  void Lend(uint8_t* scratch, StepListTask& task) const {
    task.lists = reinterpret_cast<StepList*>(scratch);
    task.large_runs = reinterpret_cast<LargeRun*>(task.lists + lists_);
    task.codes = reinterpret_cast<uint32_t*>(task.large_runs + runs_);
    task.offsets = reinterpret_cast<uint16_t*>(task.codes + steps_);
  }

 private:
  int64_t lists_, runs_, steps_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_STEP_LIST_ROOM_H_
