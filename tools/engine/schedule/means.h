// Lets a depthwise layer sum each row of its image as it writes it, for a gate's mean.
//
// The mean then reads only those sums. That saves a pass over the image, and a barrier.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_MEANS_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_MEANS_H_

#include "tools/engine/schedule/network.h"

namespace graphpress {

// `tensors` and `executions` are the network's. Returns whether it changed.
bool FuseMeans(Network& network, const std::vector<Tensor>& tensors,
               const std::vector<Execution>& executions);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_MEANS_H_
