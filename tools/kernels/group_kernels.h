// The kernels of grouped products, whose weights have 4 to 8 bits. Like kernels.h, it defines no
// functions. docs/engine.md gives the format and the arithmetic.

#ifndef GRAPHPRESS_TOOLS_KERNELS_GROUP_KERNELS_H_
#define GRAPHPRESS_TOOLS_KERNELS_GROUP_KERNELS_H_

#include <stddef.h>
#include <stdint.h>

namespace graphpress {

// A group is the inputs that are rotated together, and that share a scale.
constexpr int kGroupInputs = 64;
// A block is one group's weights for the channels of one panel. Each of its lines holds four
// adjacent bytes for each channel.
constexpr int kBlockChannels = 16, kBlockLineBytes = 4 * kBlockChannels;
constexpr int kBlockBytesPerBit = kGroupInputs * kBlockChannels / 8;

struct RoundedGroup {
  int8_t codes[kGroupInputs];  // From -127 to 127.
  float scale;                 // NaN if an input is not finite. The codes are then zero.
  int32_t start;               // What the weights' offset adds to a sum, negated.
};

// Rotates and rounds one row of input * multipliers + offsets. The two arrays are padded with zeros
// to whole groups.
struct GroupRoundingTask {
  const float* input;
  int length;
  const float *multipliers, *offsets;
  int weight_bits;
  RoundedGroup* groups;
  ptrdiff_t group_stride;
};

struct GroupProductTask {
  const RoundedGroup* input;  // [groups][rows]
  int groups, rows, panels;
  int weight_bits;
  const uint8_t* blocks;   // [panels][groups]
  const uint16_t* scales;  // [panels][groups][kBlockChannels], in bfloat16.
  float* totals;           // [rows][panels][kBlockChannels], aligned.
};

struct GroupKernels {
  void (*round)(const GroupRoundingTask& task);
  void (*multiply)(const GroupProductTask& task);
};

constexpr float kLeastGroupScale = 1e-30f;

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_GROUP_KERNELS_H_
