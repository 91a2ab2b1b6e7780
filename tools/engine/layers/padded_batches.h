// The layers with which a schedule skips padding.
//
// They pass ranges as an int32 tensor of shape [samples, 2], which holds a TokenRange in each row.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_PADDED_BATCHES_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_PADDED_BATCHES_H_

#include "tools/engine/layers/layer.h"

namespace graphpress {

// Gives the ranges that hold `always`, and the tokens that any filter passes. Its inputs are the
// filters' masks, in order.
std::shared_ptr<const Layer> MakeTokenRangeFinder(int64_t samples, TokenRange always,
                                                  std::vector<TokenFilter> filters);

// The layer with ranges as a further, last input. The results outside them are zero. With `skips`,
// they are not computed first.
std::shared_ptr<const Layer> WithinRanges(std::shared_ptr<const Layer> layer, int64_t tokens,
                                          bool skips);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_PADDED_BATCHES_H_
