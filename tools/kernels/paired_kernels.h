// The tasks of products that take two steps in one multiply. Like kernels.h, it defines no
// functions.
//
// For inputs a and b with weights u and v, Winograd's inner product is
//   a u + b v = (a + v) (b + u) - a b - u v
// The term a b is the same for all output channels, and u v for all rows. So two adds replace one
// multiply, which gains where a core has pipes that can add but not multiply.

#ifndef GRAPHPRESS_TOOLS_KERNELS_PAIRED_KERNELS_H_
#define GRAPHPRESS_TOOLS_KERNELS_PAIRED_KERNELS_H_

#include "tools/kernels/kernels.h"

namespace graphpress {

// Of so many steps, the first two are a pair. That keeps all four pipes of a Zen busy.
constexpr int kStepsPerPair = 4, kInputsPerPair = kStepsPerPair * kStepBytes;

// A tile has this many rows, or one fewer. That needs at least kLeastPairedRows in all.
constexpr int kPairedTileRows = 5, kLeastPairedRows = 12;

// An input plus a weight must fit a byte: an unsigned one in a pair's first step, and a signed one
// in its second. So each input is clamped to a window, and then shifted. The arrays have an element
// for each input, and zeros up to a multiple of kOverreadBytes.
struct InputWindows {
  const uint8_t *lows, *highs, *shifts;
};

// What the clamp took off one step of a tile's rows. It is multiplied in the usual way.
struct ExcessStep {
  uint32_t codes[kPairedTileRows];
  int32_t step;
  int32_t sign;  // -1 if the codes were below their windows, or else 0.
};

struct PairedTile {
  uint32_t row_terms[kPairedTileRows];  // Each row's sums start from these.
  int32_t excess_count;
  const ExcessStep* excess;
};

// The limit on excess steps holds for the rows so far, with a margin of one tile's share and this
// many. As many again may be written before it is checked.
constexpr int kSpareExcess = 16;

struct PairingTask {
  Rows input;
  int steps;           // A multiple of kStepsPerPair.
  float excess_share;  // The most excess steps for each step, past which pairing would lose.
  InputWindows windows;
  uint8_t* paired;
  ptrdiff_t paired_stride;  // It has room for whole vectors.
  PairedTile* tiles;
  ExcessStep* excess;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_PAIRED_KERNELS_H_
