// Sorts the rows of a shallow product by whether all their steps are safe as one run in int16.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AVX2_SMALL_ROWS_H_
#define GRAPHPRESS_TOOLS_KERNELS_AVX2_SMALL_ROWS_H_

#include "tools/kernels/avx2/run_norms.h"
#include "tools/kernels/avx2/step_lists.h"

namespace graphpress {
namespace {

class RowSorter : NormMeter<true> {
 public:
  static void Run(const Rows& rows, int steps, uint16_t safe_squared_norm, SortedRows& sorted) {
    (steps > kStepsOfHalf ? Sort<2> : Sort<1>)(rows, steps, safe_squared_norm, sorted);
  }

 private:
  static constexpr int kStepsOfHalf = 4;
  static_assert(kMostSortedSteps == 2 * kStepsOfHalf && kSortedAtOnce == 8);

  template <int kHalves>
  static void Sort(const Rows& rows, int steps, uint16_t safe_squared_norm, SortedRows& sorted) {
    using Dwords = Vectors256::Dwords;
    const Int center = Vectors256::SplatCode(sorted.zero_point);
    const Int limit = _mm256_set1_epi16(safe_squared_norm);
    const Int within_row = Int(Dwords{0, 1, 2, 3, 0, 1, 2, 3} + (kHalves - 1) * kStepsOfHalf <
                               static_cast<uint32_t>(steps));
    const ptrdiff_t stride = rows.stride;
    uint32_t *small = sorted.small, *large = sorted.large;
    // The last eight rows may overlap those before them.
    for (int next = 0; next < rows.count; next += kSortedAtOnce) {
      const uint32_t first = Least(next, rows.count - kSortedAtOnce);
      Int squares[4];  // Each has one row in its low half, and the fourth next in its high half.
      GRAPHPRESS_UNROLL
      for (int i = 0; i < 4; ++i) {
        const auto squares_of = [&, row = rows.data + (first + i) * stride](int half) {
          return Squares(
              _mm256_loadu2_m128i(reinterpret_cast<const __m128i*>(row + 4 * stride) + half,
                                  reinterpret_cast<const __m128i*>(row) + half),
              center);
        };
        squares[i] = squares_of(kHalves - 1) & within_row;
        if (kHalves == 2) squares[i] = _mm256_adds_epu16(squares[i], squares_of(0));
      }
      const Int norms = AddNeighbours(AddNeighbours(squares[0], squares[1]),
                                      AddNeighbours(squares[2], squares[3]));
      const Int unsafe_lanes = _mm256_cmpeq_epi16(_mm256_subs_epu16(limit, norms), Int{});
      const unsigned is_small =
          _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(unsafe_lanes, Int{})));
      const auto append = [&, seen = (1u << (next - first)) - 1](uint32_t*& to, unsigned others) {
        const Dwords indices = Dwords(Vectors256::Load(kLiveOfEight.steps[others | seen])) + first;
        Vectors256::StoreUnaligned(to, Int(indices));
        to += kSortedAtOnce - __builtin_popcount(others | seen);
      };
      append(small, is_small ^ 255), append(large, is_small);
    }
    sorted.small_count = small - sorted.small;
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AVX2_SMALL_ROWS_H_
