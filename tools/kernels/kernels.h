// The inner loops that each instruction set provides. docs/architecture.md derives the arithmetic.
//
// Every implementation gives the same bytes. A kernel may read, but never uses, kOverreadBytes past
// the end of an 8-bit input; it writes exactly its outputs.
//
// Files built with instruction-set flags include this header, so it defines no functions: the
// linker could hand their copy of one to a CPU that cannot run it.

#ifndef GRAPHPRESS_TOOLS_KERNELS_KERNELS_H_
#define GRAPHPRESS_TOOLS_KERNELS_KERNELS_H_

#include <stddef.h>
#include <stdint.h>

namespace graphpress {

constexpr int kOverreadBytes = 64;

// A step is the run of input bytes that one 32-bit lane multiplies and sums.
constexpr int kStepBytes = 4;

// Where results go. Each is clamped to [low, high]; a code is then rounded to nearest even.
// For codes, `low` is a whole number, and both bounds lie in [0, 255].
struct Output {
  void* data;
  bool is_float;
  float low;
  float high;
};

// Turns the integer sum of channel c into a result:
//   float(sum + initial_sums[c]) * multipliers[c] + offsets[c] + residual * residual_multiplier
// The three arrays may be read kOverreadBytes elements past the last channel.
struct Epilogue {
  const int32_t* initial_sums;
  const float* multipliers;
  const float* offsets;
  const uint8_t* residual;  // Null, or laid out like the output.
  float residual_multiplier;
  Output output;
};

// The block of outputs that a GEMM kernel keeps in registers, from which its packing follows.
struct GemmTile {
  int rows;
  int lanes;    // Output channels in one vector.
  int vectors;  // Vectors across a full panel.
  bool sums_in_int16;
};

// The weights of up to lanes * vectors output channels.
struct Panel {
  int channels;
  int steps;
  const int8_t* weights;    // [steps][channels rounded up to lanes][kStepBytes]
  const int32_t* step_ids;  // [steps]: which step of the input each one multiplies.
  // With sums_in_int16, the steps come in runs that cannot overflow an int16 lane: first those
  // that are a run by themselves, then the longer runs.
  int lone_steps;
  const uint8_t* run_lengths;
};

struct GemmTask {
  const uint8_t* const* rows;
  int row_count;
  const int32_t* step_offsets;  // By step id: its place, relative to a row's pointer.
  Panel panel;
  Epilogue epilogue;
  ptrdiff_t output_stride;
};

struct DepthwiseTile {
  int width;          // Outputs computed at once.
  int taps_per_lane;  // A 32-bit lane holds two int16 weights, or four int8 ones.
};

// Output i of a row is the sum over taps t of input[tap_offsets[t] + i] * weight[t][i % period].
// The epilogue's arrays repeat with the same period, a multiple of the tile's width.
struct DepthwiseTask {
  const uint8_t* input;
  ptrdiff_t input_stride;
  int row_count;
  int row_length;
  const int32_t* tap_offsets;
  int taps;  // A multiple of taps_per_lane.
  const int8_t* weights;
  int period;
  Epilogue epilogue;
  ptrdiff_t output_stride;
};

// The pixels that one output pixel of a pool reduces.
struct PoolWindow {
  const uint8_t* input;
  const int32_t* offsets;
  int count;
  int channels;
};

// An 8-bit operand, standing for float(code - zero_point) * multiplier.
struct Operand {
  const uint8_t* codes;
  int32_t zero_point;
  float multiplier;
};

struct Range {
  float low;
  float high;
};

struct Kernels {
  const char* name;
  GemmTile gemm_tile;
  DepthwiseTile depthwise_tile;

  void (*gemm)(const GemmTask& task);
  void (*depthwise)(const DepthwiseTask& task);
  void (*max_pool)(const PoolWindow& window, uint8_t* output);
  // float(sum + initial_sum) * multiplier + offset
  void (*sum_pool)(const PoolWindow& window, int32_t initial_sum, float multiplier, float offset,
                   const Output& output);
  // a + offset
  void (*rescale)(const Operand& a, float offset, int count, const Output& output);
  // (a + b) + offset
  void (*add)(const Operand& a, const Operand& b, float offset, int count, const Output& output);
  // a * b + offset
  void (*multiply)(const Operand& a, const Operand& b, float offset, int count,
                   const Output& output);
  // input[i] * multipliers[i] + offsets[i]; the last two may be overread like an epilogue's.
  void (*quantize)(const float* input, const float* multipliers, const float* offsets, int count,
                   const Output& output);
  // The smallest range that holds zero and every finite input.
  Range (*find_range)(const float* input, int count);
};

extern const Kernels kReferenceKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvx512VnniKernels;

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_KERNELS_H_
