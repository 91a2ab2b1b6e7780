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

#include "tools/kernels/attention_kernels.h"
#include "tools/kernels/float_kernels.h"
#include "tools/kernels/formats.h"
#include "tools/kernels/group_kernels.h"

namespace graphpress {

constexpr int kOverreadBytes = 64;

// A step is the four input bytes that one 32-bit lane multiplies and sums.
constexpr int kStepBytes = 4;

// Where results go. Each is clamped to [low, high]; a code is then rounded to nearest even.
// For codes, `low` is a whole number, both bounds lie in [0, 255], and NaN becomes `high`. A float
// that is NaN stays NaN.
struct Output {
  void* data;
  ActivationFormat format;
  float low;
  float high;
};

// Turns a real value of channel c into a result: curve(value) * gains[c] + zero_point.
// The arrays may be overread like an epilogue's. Without a curve or gains, the value is the result.
// Before and after a fast curve, the multiply and the add are fused.
struct Nonlinearity {
  Curve curve;
  const float* slopes;  // For kPrelu and kElu: the factors for negative values.
  const float* gains;
  float zero_point;
  bool is_unscaled = false;  // If true, all gains are 1, and the zero point is 0.
};

// Turns the integer sum of channel c into a result:
//   float(sum + initial_sums[c]) * multipliers[c] + offsets[c] + residual * residual_multiplier
// and then applies the nonlinearity. A row's scale, if it has one, multiplies the float sum first.
// The three arrays may be read kOverreadBytes elements past the last channel.
struct Epilogue {
  const int32_t* initial_sums;
  const float* multipliers;
  const float* offsets;
  const uint8_t* residual;  // Null, or laid out like the output.
  float residual_multiplier;
  Output output;
  // Whether every result is sure to fit int32, so that clamping can wait for the packed codes.
  bool fits_int32;
  bool fits_int16;  // If true, narrowing the results need not saturate.
  uint8_t low_code, high_code;
  Nonlinearity nonlinearity;
  // Null, or laid out like the output, and added last. They need Kernels::takes_addends, row
  // scales, and unbounded floats with no curve. They are not overread.
  const float* addends;
};

// What a GEMM kernel keeps in registers, from which its packing follows.
struct GemmTile {
  int rows;     // Tasks should have a multiple of this many.
  int lanes;    // Output channels in one vector.
  int vectors;  // Vectors across a full panel.
  int steps;    // A panel is padded with zero weights to a multiple of this many steps.
  // How many of a channel's weights are adjacent in memory. It is 2 for arm/int16_runs.h.
  int lane_depth = kStepBytes;
};

constexpr int kMaxPanelChannels = 64;

// For kernels that sum runs of 2, 4, 8 or 16 steps in int16. SquaredNorms covers a block of steps.
// For each run of each length, it holds a quarter of the largest squared norm that an int16 lane
// meets there. See avx2/run_norms.h.
constexpr int kRunKinds = 4, kLongestRun = 1 << kRunKinds;
constexpr int kRowsPerNorm = 12, kStepsPerNorms = 128;
constexpr int kFirstRunOfKind[kRunKinds] = {0, 64, 96, 112};
struct SquaredNorms {
  uint16_t of_run[kStepsPerNorms];
};

// The weights of up to lanes * vectors output channels.
struct Panel {
  int channels;
  int steps;
  const int8_t* weights;  // [depth / lane_depth][channels rounded up to lanes][lane_depth]
  // The rest is for sums in int16. For each block of steps, the norms that inputs must stay under,
  // without and with a zero point:
  const SquaredNorms* safe;
  // A pair of weights that could saturate alone is split. Its second half is in an extra step,
  // which multiplies the listed step of the input again.
  int extra_steps;
  const int8_t* extra_weights;
  const int32_t* extra_step_ids;
  // With a lane depth of 2: the number of steps in each run, ending with a 0. An earlier 0 stands
  // for one step that is split into two runs.
  const uint8_t* runs;
};

struct Rows {
  const uint8_t* data;
  ptrdiff_t stride;
  int count;
};

// A step is live if any of a few adjacent pixels has a code other than zero there. After a ReLU
// many are not, and a product may skip them.
constexpr int kStepsPerMask = 64;
struct StepMask {
  uint64_t bits;         // Never zero.
  int32_t input_offset;  // Of the first bit's step, within a window,
  int32_t first_step;    // and within a panel.
  bool is_last;          // True for the last mask of these pixels.
};
struct LiveSteps {
  const StepMask* masks;  // Null to take every step.
  float share;
};

// See paired_kernels.h.
struct PairedTile;
struct PairingTask;
struct PairedSteps {
  const PairedTile* tiles;       // Null unless the rows come from `pair_rows`.
  const uint32_t* column_terms;  // Of the panel's channels.
};

// See step_list_kernels.h.
struct StepList;
struct StepListTask;

// How far past the end of its last group `pack_rows` may write, and `gemm` read.
constexpr int kPackOverrunBytes = 64;

struct GemmTask {
  Rows input;  // Packed, if the kernels pack rows.
  uint8_t zero_point;
  const SquaredNorms* norms;  // [dozens of rows][blocks of steps], or null if not measured.
  const Panel& panel;
  // Whether the weights that follow the panel should be fetched meanwhile, from beyond the core.
  bool prefetches;
  Epilogue epilogue;
  ptrdiff_t output_stride;
  const float* row_scales;  // Null, or one for each row. They need a nonlinearity with gains.
  LiveSteps live;
  PairedSteps paired;
  bool has_cold_outputs;  // As floats, they would be too many for a core's own caches.
  const StepList* lists;  // Null unless `list_steps` has made them.
  // `gemv` may take several full panels without extra steps, given row scales and no addends.
  int panel_count = 1;
  ptrdiff_t panel_bytes = 0;
};

// Memory that the next task will read, and that this one may fetch meanwhile.
struct Prefetch {
  const void* data;
  ptrdiff_t bytes;
};

// The input windows of some output pixels, read in place. Each has `lines` filter rows of
// `line_steps` steps. At a border, that may be only the part of the filter that is inside the
// image.
struct Windows {
  const uint8_t* input;
  const ptrdiff_t* offsets;  // Null if the windows are `stride` apart.
  ptrdiff_t stride;
  int count;
  int lines, line_steps;
  ptrdiff_t input_pitch;  // From one line to the next, in bytes,
  int filter_pitch;       // and in the panel's steps.
  // Only for `direct`, without live steps: each line is so many pieces of `line_steps` steps. They
  // are adjacent in the panel, and `piece_pitch` bytes apart in the input.
  int pieces = 1;
  ptrdiff_t piece_pitch = 0;
};

struct DirectTask {
  Windows windows;                  // With offsets.
  const ptrdiff_t* output_offsets;  // Of each pixel's results.
  const int8_t* weights;            // The first step's, within a panel.
  int channels;
  Prefetch prefetch;
  const Epilogue& epilogue;
  LiveSteps live;
};

// The indices of a shallow product's rows. A small row can be summed in int16 as one run.
struct SortedRows {
  uint32_t *small, *large;  // Each has room for kSortedAtOnce more than all rows.
  int small_count;
  uint8_t zero_point;
};
constexpr int kSortedAtOnce = 8, kMostSortedSteps = 8;

// A product with so few steps that finding its rows would cost as much as multiplying them.
struct ShallowTask {
  Windows windows;  // They cover the whole filter, and have no offsets.
  const Panel& panel;
  Epilogue epilogue;  // With a residual only for `few_outputs`.
  ptrdiff_t output_stride;
  const SortedRows* sorted;  // Null unless `sort_rows` has made them.
};
using ShallowKernel = void(const ShallowTask& task);
constexpr int kFewOutputsTaps = 3, kFewOutputsLeastPixels = 16, kFewOutputs = 32;

// Winograd's F(4x4, 3x3) turns 6x6 input pixels into 36 planes, multiplies each plane by its own
// int16 weights, and turns the products into 4x4 output pixels. See simd/winograd.h.
constexpr int kWinogradOutputs = 4;
constexpr int kWinogradInputs = 6;
constexpr int kWinogradPlanes = kWinogradInputs * kWinogradInputs;

// The output pixels of one tile: fewer than 4x4 at an image's edge.
struct WinogradTile {
  ptrdiff_t output_index;
  int rows, columns;
};

struct WinogradTask {
  Rows input;  // Of the first plane: a row of int16 channels for each tile.
  ptrdiff_t input_plane_bytes;
  const WinogradTile* tiles;
  int channels;
  int steps;
  const int16_t* weights;  // For each plane a panel, with half the lane depth.
  // Null, or for each plane what the panel's sums start from if its steps are paired.
  const uint32_t* column_terms;
  void* products;  // Scratch: [planes][tiles + 1][lanes * vectors] int32.
  Epilogue epilogue;
  ptrdiff_t output_pixel_stride, output_row_stride;
};

// Each output row is one flat array. With c = i % channels, output i sums weight[y][x][c] times
// input[i + i / channels * pixel_gap + column_offsets[x]] over the filter's rows y and columns x.
struct DepthwiseTask {
  const uint8_t* input;
  ptrdiff_t input_pitch;
  ptrdiff_t pixel_gap;  // Zero, unless the channels are whole vectors.
  int row_count;        // At most kMaxDepthwiseRows.
  int row_length;
  int filter_rows, row_stride, row_dilation;
  int filter_columns;
  const int32_t* column_offsets;
  int channels;
  // [filter_rows][filter_columns / taps_per_lane, rounded up][channels + kOverreadBytes]
  const int32_t* weights;
  Epilogue epilogue;
  ptrdiff_t output_stride;
  int group_steps;  // For Kernels::narrow_groups, whose weights come from PackNarrowGroups.
};
constexpr int kMaxDepthwiseRows = 32;

// A rectangle of outputs of a 3x3 filter, which reads one image in place. Both axes have the
// same stride and dilation. The stride is 1, or 2 without a dilation.
struct Depthwise3x3Task {
  const uint8_t* image;
  int input_rows;
  ptrdiff_t input_pitch;
  uint8_t zero_point;  // Of the pixels outside the image.
  int top, left;       // The first window's corner, which may be outside the image.
  int rows, columns;   // At most kMaxDepthwiseRows rows.
  int stride, dilation, channels;
  const int32_t* weights;  // As a DepthwiseTask's.
  Epilogue epilogue;
  ptrdiff_t output_stride;
};

// The pixels that one output pixel of a pool reduces.
struct PoolWindow {
  const uint8_t* input;
  const int32_t* offsets;
  int count;
  int channels;
  // `max_pool` goes on to the windows of adjacent output pixels, which lie `step` bytes apart.
  int pixels = 1;
  ptrdiff_t step = 0;
};

// An 8-bit operand, standing for float(code - zero_point) * multiplier.
struct Operand {
  const uint8_t* codes;
  int32_t zero_point;
  float multiplier;
};

// nonlinearity(input[i] * multipliers[i] + offsets[i]), with an element of each array for each
// input of a row. Floats come in one row, and only they may be changed in place.
struct ActivationTask {
  const void* input;
  ActivationFormat input_format;
  const float* multipliers;
  const float* offsets;
  Nonlinearity nonlinearity;
  int count;  // Of each row.
  Output output;
  int rows = 1;
};

// input[i] * multipliers[i] + offsets[i], with an element of each array for each input. The arrays
// repeat after `period`, and may be overread like an epilogue's.
struct CheckedQuantizeTask {
  const float* input;
  const float *multipliers, *offsets, *lows, *highs;
  int period;
  int count;
  Output output;
};

// Rounds input * multipliers + offsets, which have an element for each column, and then
// kOverreadBytes zeros. Each row gets the least scale at which its codes fit around the zero point.
struct RowQuantizeTask {
  const float* input;
  int rows, length;
  const float *multipliers, *offsets;
  uint8_t zero_point;
  float least_scale;
  uint8_t* codes;  // Each row has room up to a multiple of kOverreadBytes.
  ptrdiff_t stride;
  float* scales;          // NaN for a row that is not finite, whose codes are the zero point.
  float* scratch;         // For length + kRowScratchFloats floats.
  const float* gate;      // Null, or `length` factors that multiply each row first.
  ptrdiff_t gate_stride;  // From one row's factors to the next row's.
};
constexpr int kRowScratchFloats = 4096;

struct Range {
  float low;
  float high;
};

// Multiply-adds a cycle that the GEMM loops sustain. The engine chooses algorithms by them.
struct Rates {
  float bytes;
  float words;            // In int16, for Winograd; 0 if Winograd is never faster.
  float vector_cost = 1;  // The cost of other work on `lanes` channels, relative to x86.
};

// See sparse_kernels.h.
struct ListTask;
struct SparseTask;

struct Kernels {
  const char* name;
  GemmTile gemm_tile;
  int taps_per_lane;  // Of a depthwise filter: a 32-bit lane holds two int16, or four int8.
  // `gemm`, `winograd` and `depthwise` subtract this from each code. The initial sums must make up
  // for it.
  int code_offset;
  Rates rates;

  void (*gemm)(const GemmTask& task);
  // Null unless `gemm` sums in int16.
  void (*measure_norms)(const Rows& input, int steps, uint8_t zero_point, SquaredNorms* norms);
  // Null unless `gemm` needs it. Interleaves each tile's rows, whose stride becomes the bytes of
  // their steps. Both the rows and the steps are rounded up as the tile asks.
  void (*pack_rows)(const Rows& input, int steps, uint8_t* packed);
  // Writes one tile's row of each plane, in whole vectors.
  void (*winograd_input)(const uint8_t* const* pixels, int channels, uint8_t* row,
                         ptrdiff_t plane_bytes);
  void (*winograd)(const WinogradTask& task);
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
  // a * factors[i] + offset, for rows of `count` that share the factors. Those may be overread.
  void (*multiply_rows)(const Operand& a, const float* factors, float offset, int count, int rows,
                        const Output& output);
  // input[i] * multipliers[i] + offsets[i]; the last two may be overread like an epilogue's.
  void (*quantize)(const float* input, const float* multipliers, const float* offsets, int count,
                   const Output& output);
  // input[i] * multiplier + offset
  void (*quantize_evenly)(const float* input, float multiplier, float offset, int count,
                          const Output& output);
  void (*quantize_rows)(const RowQuantizeTask& task);
  void (*activate)(const ActivationTask& task);
  // The smallest range that holds zero and every input. If one is not finite, `high` is NaN.
  Range (*find_range)(const float* input, int count);
  // Whether lows[i] <= input[i] <= highs[i] for every i, which NaN never is.
  bool (*all_within)(const float* input, const float* lows, const float* highs, int count);
  // `quantize` and `all_within` in one pass.
  bool (*quantize_and_check)(const CheckedQuantizeTask& task);
  int (*count_codes_outside)(const uint8_t* codes, uint8_t low, uint8_t high, int count);
  // Repeats the fastest 8-bit multiply-add on registers alone. Returns how many it did.
  int64_t (*run_at_peak)(int rounds);
  FloatKernels floats;
  AttentionKernels attention;
  GroupKernels groups;
  // Null where windows must be gathered for `gemm`. It needs each filter row to be whole steps.
  void (*direct)(const DirectTask& task);
  // Null unless `gemm` and `direct` can skip steps. It gives no masks where too few would be
  // skipped. `masks` needs room for the lines of every window, each in whole masks.
  LiveSteps (*find_live_steps)(const Windows& windows, StepMask* masks);
  // May be null. It returns null if there is no kernel for windows of this size.
  ShallowKernel* (*shallow_kernel)(int lines, int line_bytes);
  // May be null. Its windows have any depth, but are kFewOutputsTaps pixels wide and one pixel
  // apart. A pixel is whole steps.
  ShallowKernel* few_outputs;
  // Null unless the shallow kernels gain by it. It needs at least kSortedAtOnce rows.
  void (*sort_rows)(const Rows& rows, int steps, uint16_t safe_squared_norm, SortedRows& sorted);
  void (*depthwise_3x3)(const Depthwise3x3Task& task);  // Null if `depthwise` serves them too.
  // `gemm` for one row, which needs no norms. Null if `gemm` serves as well.
  void (*gemv)(const GemmTask& task);
  // Null unless the kernels can skip single inputs. The first returns the steps of all its lists.
  int (*list_inputs)(const ListTask& task);
  void (*multiply_lists)(const SparseTask& task);
  // Null unless `gemm` can pair steps. It gives up, with false, if too many inputs are large.
  bool (*pair_rows)(const PairingTask& task);
  // Moves codes within each kStepsPerPair steps: place i takes the one at order[i] among them. The
  // order and the rows are whole vectors long.
  void (*reorder_rows)(const uint8_t* order, int length, int rows, uint8_t* codes,
                       ptrdiff_t stride);
  // Null unless `gemm` can take lists. It gives false where too few steps are zero.
  bool (*list_steps)(const StepListTask& task);
  // May be null. Like `depthwise`, but each output sums all the channels of its group. A gap needs
  // channels that are whole vectors of codes.
  void (*narrow_groups)(const DepthwiseTask& task);
  bool takes_addends;  // In `gemm` and `gemv`. That gains only where the sums are in registers.
};

extern const Kernels kReferenceKernels;
extern const Kernels kAvx2Kernels;
extern const Kernels kAvxVnniKernels;
extern const Kernels kAvx512Kernels;
extern const Kernels kAvx512VnniKernels;
extern const Kernels kAvx512ZenKernels;
extern const Kernels kAmxKernels;
extern const Kernels kNeonKernels;
extern const Kernels kNeonFmaKernels;
extern const Kernels kDotprodKernels;
extern const Kernels kI8mmKernels;

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_KERNELS_H_
