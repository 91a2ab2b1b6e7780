// The tasks of products that skip each input that is zero in a few adjacent pixels. Like kernels.h,
// it defines no functions.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SPARSE_KERNELS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SPARSE_KERNELS_H_

#include "tools/kernels/kernels.h"

namespace graphpress {

// Fewer pixels would share more zeros, but would wait for their weights.
constexpr int kListPixels = 6;

// A list names an input by the offset of its weights in a panel, in units that an address can
// scale by at no cost.
constexpr int kListOffsetUnit = 8, kListOffsetPerInput = 64 / kListOffsetUnit;
constexpr int kMostListedInputs = (1 << 16) / kListOffsetPerInput;
constexpr int kMostListedTaps = 64;

// Adjacent inputs of a window.
struct Segment {
  ptrdiff_t offset;  // From the window's corner.
  int first_input, length;
};

// The inputs that some pixels multiply. Each array has `steps` steps.
struct InputList {
  const uint8_t* codes[kListPixels];
  const uint16_t* offsets;
  int steps;
};

// How far past the inputs that it was given `list` may write, in each array.
constexpr int kListOverrun = 64;

// Lists, for each tile of kListPixels windows, the inputs that are not zero in all of them.
struct ListTask {
  const uint8_t* input;
  const ptrdiff_t* corners;  // Of each window.
  int tiles;
  // The same window in two ways. The taps serve where some of them fall on padding.
  const Segment *lines, *taps;
  int line_count, tap_count;
  const uint64_t* padded_taps;  // A mask for each window, or null if there is no padding.
  const uint8_t* padding;       // The codes of one tap.
  // Null, or the offsets of all inputs of a window that is one segment. Where too few of them are
  // zero, a list then points to the window itself.
  const uint16_t* all_offsets;
  int most_live_steps;
  uint8_t* room;    // For each tile, kListPixels + 2 times `pitch` bytes.
  ptrdiff_t pitch;  // It is even.
  InputList* lists;
  const int8_t* next_weights;  // They are fetched meanwhile.
  ptrdiff_t prefetch_bytes;
};

struct SparseTask {
  const InputList* lists;
  int pixels;                       // The last tile may have fewer than its list.
  int64_t steps;                    // Of all lists.
  const ptrdiff_t* output_offsets;  // Of each pixel's results.
  const int8_t* weights;            // A panel in the format kInt8Rows.
  ptrdiff_t prefetch_bytes;         // Of the next panel,
  const int8_t* next_weights;       // which starts here.
  int channels;
  const Epilogue& epilogue;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SPARSE_KERNELS_H_
