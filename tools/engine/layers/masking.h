// Finds the keys that attention's mask or bias hides.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_MASKING_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_MASKING_H_

#include "tools/engine/layers/token_ranges.h"
#include "tools/kernels/attention_kernels.h"

namespace graphpress {

// What is added to a head's scores, or put in their place.
struct Masking {
  // The keys on which any query may put weight.
  TokenRange KeysInSight(int queries, int keys) const;

  ScoreTable<float> bias;
  ScoreTable<uint8_t> mask;
  float masked_score;
  bool zeroes_masked;
};

// Drops keys that are out of sight. The others stay in their tiles, so no bit changes.
void TrimKeys(AttentionTask& task);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_MASKING_H_
