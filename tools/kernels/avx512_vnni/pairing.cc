#include "tools/kernels/avx512_vnni/pairing.h"

#include "tools/kernels/avx512_vnni/steps.h"

namespace graphpress {
namespace {

using Isa = Dots512;
using Int = Isa::Int;
constexpr int kWidth = sizeof(Int), kLanes = kWidth / kStepBytes, kRows = kPairedTileRows;

// Lists what the clamp takes off the vector at `at`, on each side. Returns the list's new end.
GRAPHPRESS_NOINLINE ExcessStep* ListExcess(const uint8_t* const* inputs, ptrdiff_t at,
                                           uint64_t lanes, const InputWindows& windows,
                                           PairedTile& tile, ExcessStep* next) {
  const Int lows = Isa::Load(windows.lows + at), highs = Isa::Load(windows.highs + at);
  for (int sign = 0; sign >= -1; --sign) {
    Int any = {};
    uint32_t excess[kRows][kLanes];
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Int codes = Isa::Load(inputs[row] + at);
      const Int some = sign ? _mm512_subs_epu8(lows, codes) : _mm512_subs_epu8(codes, highs);
      Isa::StoreUnaligned(excess[row], some);
      any |= some;
    }
    for (uint64_t left = Isa::NonzeroLanes(any) & lanes; left; left &= left - 1, ++next) {
      const int lane = __builtin_ctzll(left);
      next->step = at / kStepBytes + lane, next->sign = sign;
      GRAPHPRESS_UNROLL
      for (int row = 0; row < kRows; ++row) {
        const uint32_t codes = next->codes[row] = excess[row][lane];
        // The product negates a weight by inverting its bits, which leaves it one too low.
        const uint32_t halves = (codes & 0x00ff00ff) + (codes >> 8 & 0x00ff00ff);
        tile.row_terms[row] += (halves * 0x10001 >> 16) & sign;
      }
    }
  }
  return next;
}

// Returns the end of the tile's excess steps, or null if they are too many. It follows `earlier`
// tiles.
GRAPHPRESS_INLINE ExcessStep* PairTile(const PairingTask& task, int first, int rows,
                                       PairedTile& tile, ExcessStep* next, int earlier) {
  const uint8_t* inputs[kRows];
  uint8_t* outputs[kRows];
  Int products[kRows] = {};
  GRAPHPRESS_UNROLL
  for (int row = 0; row < kRows; ++row) {
    inputs[row] = task.input.data + (first + Least(row, rows - 1)) * task.input.stride;
    outputs[row] = task.paired + (first + Least(row, rows - 1)) * task.paired_stride;
  }
  tile = {{}, 0, next};
  const InputWindows windows = task.windows;
  for (ptrdiff_t at = 0, steps = task.steps; steps > 0; at += kWidth, steps -= kLanes) {
    const Int lows = Isa::Load(windows.lows + at), highs = Isa::Load(windows.highs + at);
    const Int shifts = Isa::Load(windows.shifts + at);
    Int changed = {};
    GRAPHPRESS_UNROLL
    for (int row = 0; row < kRows; ++row) {
      const Int codes = Isa::Load(inputs[row] + at);
      const Int clamped = Isa::MinCodes(Isa::MaxCodes(codes, lows), highs);
      const Int shifted = _mm512_add_epi8(clamped, shifts);
      changed |= clamped ^ codes;
      Isa::StoreUnaligned(outputs[row] + at, shifted);
      Isa::DotBytes(products[row], shifted, _mm512_srli_epi64(shifted, 32));
    }
    const uint64_t lanes = Isa::NonzeroLanes(changed) & ((1u << Least(steps, kLanes)) - 1);
    if (__builtin_expect(!lanes, 1)) continue;
    next = ListExcess(inputs, at, lanes, windows, tile, next);
    const ptrdiff_t allowed =
        ((earlier + 1) * ptrdiff_t{task.steps} + at / kStepBytes) * task.excess_share;
    if (next - task.excess > allowed + kSpareExcess) return nullptr;
  }
  tile.excess_count = next - tile.excess;
  uint32_t sums[8];
  SumRowTerms<kRows>(products, sums);
  GRAPHPRESS_UNROLL
  for (int row = 0; row < kRows; ++row) tile.row_terms[row] -= sums[row];
  return next;
}

}  // namespace

inline namespace GRAPHPRESS_BUILD {

bool PairRows(const PairingTask& task) {
  const int tiles = TileCount(task.input.count, kRows);
  const int full_tiles = task.input.count - tiles * (kRows - 1);
  ExcessStep* next = task.excess;
  for (int tile = 0, first = 0; tile < tiles && next; ++tile) {
    const int rows = kRows - (tile >= full_tiles);
    next = PairTile(task, first, rows, task.tiles[tile], next, tile);
    first += rows;
  }
  return next;
}

void ReorderRows(const uint8_t* order, int length, int rows, uint8_t* codes, ptrdiff_t stride) {
  for (ptrdiff_t at = 0; at < length; at += kWidth) {
    const Int places = Isa::Load(order + at);
    for (uint8_t *row = codes + at, *end = row + rows * stride; row != end; row += stride) {
      Isa::StoreUnaligned(row, _mm512_shuffle_epi8(Isa::Load(row), places));
    }
  }
}

}  // namespace GRAPHPRESS_BUILD
}  // namespace graphpress
