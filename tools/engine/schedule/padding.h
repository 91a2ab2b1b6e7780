// Leaves out the tokens that only pad a batch.
//
// Attention's mask hides them from the other tokens, and a slice or a masked mean hides them from
// the result. So each call first reads those masks, and the costly layers then skip the padding.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_PADDING_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_PADDING_H_

#include "tools/engine/schedule/network.h"

namespace graphpress {

// `tensors` have the network's types and shapes, and `executions` are its operations', for those.
// Returns whether it changed.
bool SkipPadding(Network& network, const std::vector<Tensor>& tensors,
                 const std::vector<Execution>& executions);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_PADDING_H_
