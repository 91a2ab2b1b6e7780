// The float inner loops that each instruction set provides. Like kernels.h, it defines no
// functions.

#ifndef GRAPHPRESS_TOOLS_KERNELS_FLOAT_KERNELS_H_
#define GRAPHPRESS_TOOLS_KERNELS_FLOAT_KERNELS_H_

#include <stddef.h>
#include <stdint.h>

namespace graphpress {

enum class Arithmetic : uint8_t { kAdd, kSubtract, kMultiply, kDivide };

// An activation that is more than a clamp. simd/curves.h has the formulas.
enum class Curve : uint8_t {
  kNone,
  kPrelu,
  kSigmoid,
  kTanh,
  kSwish,
  kHardSigmoid,
  kHardSwish,
  kGelu,
  kGeluTanh,
  kFastGelu,
  kFastSwish,
  kElu,
  kSoftplus,
  kMish,
};

struct FloatOperand {
  const float* values;
  bool repeats;  // If true, one value is broadcast to all elements.
};

// Some rows of A times B. Each sum runs in order of depth, and is then scaled.
struct FloatGemmTask {
  const float* a;
  ptrdiff_t a_row_stride, a_depth_stride;
  const float* b;  // Its rows are read in whole panels of FloatKernels::panel_columns.
  ptrdiff_t b_stride;
  int rows, depth, columns;
  float scale;
  float* output;
  ptrdiff_t output_stride;
};

// The epilogue of a float layer. For channel c, the result is
//   clamp(value * multipliers[c] + offsets[c] + residual, low, high)
struct FloatEpilogue {
  const float* multipliers;
  const float* offsets;
  const float* residual;  // Null, or laid out like the output.
  float low, high;
  float* output;
};

// Each row is `pieces` runs of `piece_depth` floats, as a window is in an image.
struct FloatRows {
  const float* data;
  ptrdiff_t stride;
  int count, piece_depth;
  int pieces = 1;
  ptrdiff_t piece_stride = 0;
};

// Some rows of input times a panel of constant weights.
struct FloatProductTask {
  FloatRows input;
  const float* weights;  // [depth][channels rounded up to lanes]
  int channels;
  FloatEpilogue epilogue;
  ptrdiff_t output_stride;
};

// Adjacent output pixels whose windows have the same taps inside the image.
struct FloatWindowTask {
  const float* input;
  ptrdiff_t pixel_step;
  int pixels, channels, taps;
  const int32_t* offsets;       // Of each tap, in the input.
  const float* const* weights;  // Of each tap, for `depthwise`.
  FloatEpilogue epilogue;
};

struct FloatDepthwiseRow {
  const float* input;     // The first row of the image that lies under the filter.
  int first_line, lines;  // The filter's rows that lie inside the image.
};

// Adjacent output rows of a depthwise layer: curve(clamp(bias + sum, low, high)) * gain.
struct FloatDepthwiseTask {
  const FloatDepthwiseRow* rows;
  int row_count;
  ptrdiff_t line_step;
  int width, channels;
  int taps, stride, dilation, pad_before;  // Along a row.
  // For each vector of channels, an aligned block of its bias and then its taps. The last vector
  // ends at the last channel, and so may overlap the one before it.
  const float* weights;
  ptrdiff_t block_vectors;
  Curve curve;
  float slope, gain;  // As in a Nonlinearity, but for all channels.
  float low, high;
  int pixels;
  float* output;
  float* row_sums;  // Null, or [row_count][channels]: each row's results, added from left to right.
};

// What `reduce_rows` finds for each row. A place is a whole number.
enum class RowResult : uint8_t { kSum, kMost, kLeast, kPlaceOfMost, kPlaceOfLeast };
constexpr int kLongestReducedRow = 128;

// Where a resized row's pixel lies, between two pixels of the input.
struct Between {
  int64_t first, second;
  float share_of_second;
};

// Some pixels of a row that lies between two others. Each value is the sum of four corners, each
// times its weight: (upper left + upper right) + (lower left + lower right). The kernel may read a
// vector past the end of its inputs, and write one past the end of its results.
struct BlendTask {
  const float *upper, *lower;
  float upper_weight, lower_weight;
  const Between* columns;
  int pixels, channels;
  float* output;
};

enum class Function : uint8_t { kSigmoid, kSwish, kTanh, kErf, kErfc };

// The kernels of float graphs. Unlike all other kernels, their results may differ among CPUs in the
// last bits. They may read one vector past the end of any array.
struct FloatLayerKernels {
  int tile_rows, lanes, panel_channels;
  void (*product)(const FloatProductTask& task);
  void (*depthwise)(const FloatWindowTask& task);
  void (*max_pool)(const FloatWindowTask& task);
  void (*sum_pool)(const FloatWindowTask& task, float scale);
};

// They read and write exactly `count` values. Those from `arithmetic` to `apply` may do so in
// place. simd/floats.h has the formulas.
struct FloatKernels {
  int panel_columns;
  void (*gemm)(const FloatGemmTask& task);
  void (*arithmetic)(Arithmetic operation, FloatOperand a, FloatOperand b, int count,
                     float* output);
  void (*softmax)(const float* input, int rows, int count, float* output);
  // Unless it `centers`, it is an RMS norm.
  void (*layer_norm)(const float* input, const float* gamma, const float* beta, float epsilon,
                     bool centers, int rows, int count, float* output);
  void (*apply)(Function function, const float* input, int count, float* output);
  void (*depthwise)(const FloatDepthwiseTask& task);
  // Adds up rows of `count` values, in their order.
  void (*sum_rows)(const float* input, int rows, int count, float* output);
  // The same for each value's distance from the first row's, and for the square of that.
  void (*sum_deviations)(const float* input, int rows, int count, float* sums, float* squares);
  // The largest or the least of each column. NaN wins.
  void (*extremes_of_columns)(bool is_least, const float* input, int rows, int count,
                              float* output);
  // For rows of 1 to kLongestReducedRow values.
  void (*reduce_rows)(RowResult result, const float* input, int rows, int count, float* output);
  void (*blend)(const BlendTask& task);
  FloatLayerKernels layers;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_FLOAT_KERNELS_H_
