// Finds the steps in which a tile of a product has a code other than zero.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_LIVE_STEPS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_LIVE_STEPS_H_

#include "tools/kernels/simd/tiles.h"

namespace graphpress {

// A tile with fewer rows could skip more steps, but would stall on loading its weights.
constexpr int kSparseTileRows = 3;

template <typename Isa>
class LiveStepFinder {
 public:
  static LiveSteps Run(const Windows& given, StepMask* masks) {
    const Windows windows = given;  // A copy, which the stores of masks cannot alias.
    const int tiles = TileCount(windows.count, kSparseTileRows), trial_tiles = tiles / 8 + 2;
    const float tile_steps = float(windows.lines) * windows.line_steps;
    int64_t live_steps = 0;
    StepMask* next = masks;
    // This must divide the rows among tiles exactly as the product does.
    for (int tile = 0, first = 0, rows = kSparseTileRows; tile < tiles; ++tile, first += rows) {
      if (tile == trial_tiles && live_steps > kMostLiveShare * tile * tile_steps) return {};
      while (windows.count - first <= (tiles - tile) * (rows - 1)) --rows;
      next = SearchTile(windows, first, rows, next, live_steps);
    }
    return {masks, live_steps / (tiles * tile_steps)};
  }

 private:
  using Int = typename Isa::Int;
  static constexpr int kLanes = sizeof(Int) / 4;
  // Above this share of live steps, the search and the short tiles cost more than skipping saves.
  static constexpr float kMostLiveShare = 0.85;

  static GRAPHPRESS_INLINE uint64_t LiveBits(const uint8_t* const* inputs, ptrdiff_t at,
                                             int steps) {
    uint64_t bits = 0;
    GRAPHPRESS_UNROLL
    for (int step = 0; step < kStepsPerMask; step += kLanes) {
      if (step && step >= steps) break;
      Int any = {};
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kSparseTileRows; ++i)
        any |= Isa::Load(inputs[i] + at + step * kStepBytes);
      bits |= Isa::NonzeroLanes(any) << step;
    }
    return bits & ~uint64_t{0} >> (kStepsPerMask - steps);
  }

  // Returns the end of the tile's masks.
  static GRAPHPRESS_INLINE StepMask* SearchTile(const Windows& windows, int first, int rows,
                                                StepMask* masks, int64_t& live_steps) {
    const uint8_t* inputs[kSparseTileRows];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kSparseTileRows; ++i) {
      const int row = first + Least(i, rows - 1);
      inputs[i] = windows.input + (windows.offsets ? windows.offsets[row] : row * windows.stride);
    }
    StepMask* next = masks;
    for (int line = 0; line < windows.lines; ++line) {
      for (int step = 0; step < windows.line_steps; step += kStepsPerMask) {
        const int at = line * windows.input_pitch + step * kStepBytes;
        const uint64_t bits = LiveBits(inputs, at, Least(windows.line_steps - step, kStepsPerMask));
        *next = {bits, at, line * windows.filter_pitch + step, false};
        next += bits != 0, live_steps += __builtin_popcountll(bits);
      }
    }
    if (next == masks) *next++ = {1, 0, 0, false};  // The product assumes at least one step.
    next[-1].is_last = true;
    return next;
  }
};

// Calls add(inputs, at, weights) for each live step of the tile whose masks come next.
template <typename Isa, int kRows, int kVectors, typename Add>
GRAPHPRESS_INLINE void ForEachLiveStep(const StepMask*& masks, const uint8_t* const* inputs,
                                       const typename Isa::Int* panel, const Add& add) {
  const StepMask* mask = masks;
  do {
    const uint8_t* starts[kRows];
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kRows; ++i) starts[i] = Reread(inputs[i] + mask->input_offset);
    const auto* weights = Reread(panel + ptrdiff_t{mask->first_step} * kVectors);
    uint64_t bits = mask->bits;
    do {
      // The builtin gives an int, which costs the loop an instruction to widen.
      uint64_t step = bits;
      GRAPHPRESS_ASM(step = __builtin_ctzll(step), "rep bsf %0, %0" : "+r"(step) : : "cc");
      add(starts, step * kStepBytes, weights + step * kVectors);
    } while (bits &= bits - 1);
  } while (!mask++->is_last);
  masks = mask;
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_LIVE_STEPS_H_
