// The kernels of attention. Like kernels.h, it defines no functions.

#ifndef GRAPHPRESS_TOOLS_KERNELS_ATTENTION_KERNELS_H_
#define GRAPHPRESS_TOOLS_KERNELS_ATTENTION_KERNELS_H_

#include <stddef.h>
#include <stdint.h>

namespace graphpress {

// The keys whose weights share one scale for each query. The results depend on it.
constexpr int kKeysPerTile = 64;
// On every path, a tile has at most this many queries, and a vector this many floats.
constexpr int kMostTileQueries = 32, kMostFloatLanes = 16;
// Deeper sums could pass 2^24, up to which the paths that multiply codes as floats are exact.
constexpr int kMostRoundedDepth = 512;

// One row of floats for each token.
struct Tokens {
  const float* data;
  ptrdiff_t stride;
  int count, depth;
};

// One value for each query and key. A stride of 0 repeats it, and the keys' is otherwise 1.
template <typename T>
struct ScoreTable {
  const T* data;  // Null if there is none.
  ptrdiff_t query_stride, key_stride;
};

// One head: softmax(mask ? queries * keys * scale + bias : masked_score) * values
// With a cap, the scaled product x first becomes score_cap * tanh(x / score_cap).
struct AttentionTask {
  Tokens queries, keys, values;
  float scale;
  float score_cap;  // Zero if there is none.
  ScoreTable<float> bias;
  ScoreTable<uint8_t> mask;
  float masked_score;
  bool zeroes_masked;  // If true, a masked key adds nothing, even where all keys are masked.
  float* output;
  ptrdiff_t output_stride;
  // Aligned. With the keys rounded up to whole tiles and both depths to kMostFloatLanes, it holds
  // (keys + 2 * kMostTileQueries) * (depths + kAttentionFloatsPerToken) floats.
  float* scratch;
};
constexpr int kAttentionFloatsPerToken = 4;

struct AttentionKernels {
  using Attend = void(const AttentionTask& task);

  Attend* in_8_bits;
  Attend* in_float;
  Attend* query_by_query;  // In float, for too few queries to fill a vector.
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_ATTENTION_KERNELS_H_
