// Sums and extremes along one axis of floats. Each lane takes one line, in order, so every vector
// size gives the same bits.

#ifndef GRAPHPRESS_TOOLS_KERNELS_SIMD_REDUCTIONS_H_
#define GRAPHPRESS_TOOLS_KERNELS_SIMD_REDUCTIONS_H_

#include "tools/kernels/simd/turning.h"

namespace graphpress {
namespace {

template <typename Wide>
class FloatReductions {
 public:
  static void ExtremesOfColumns(bool is_least, const float* input, int rows, int count,
                                float* output) {
    const Bits sign = SignFor(is_least);
    int first = 0;
    for (; first + kAtOnce * kLanes <= count; first += kAtOnce * kLanes)
      Columns<kAtOnce>(sign, input + first, rows, count, kLanes, output + first);
    for (; first < count; first += kLanes)
      Columns<1>(sign, input + first, rows, count, count - first, output + first);
  }

  static void ReduceRows(RowResult result, const float* input, int rows, int count, float* output) {
    const Bits sign = SignFor(result == RowResult::kLeast || result == RowResult::kPlaceOfLeast);
    for (; rows > 0; rows -= kLanes, input += ptrdiff_t{kLanes} * count, output += kLanes) {
      Wide columns[kLongestReducedRow];
      // A whole square is quicker, and may reach into the rows that follow.
      const bool has_room = (rows - kLanes) * ptrdiff_t{count} >= kLanes;
      int i = 0;
      do {
        Square<Wide>::Turn(input + i, count, rows, has_room ? kLanes : count - i, columns + i, 1);
      } while ((i += kLanes) < count);
      const Wide results = result == RowResult::kSum          ? Sum(columns, count)
                           : result < RowResult::kPlaceOfMost ? Extreme(sign, columns, count)
                                                              : Place(sign, columns, count);
      Square<Wide>::StoreUpTo(output, results, rows);
    }
  }

 private:
  typedef uint32_t Bits __attribute__((vector_size(sizeof(Wide))));
  static constexpr int kLanes = Square<Wide>::kLanes, kAtOnce = 4;

  // The least of some values is the negative of the largest of their negatives.
  static GRAPHPRESS_INLINE Bits SignFor(bool is_least) {
    return Bits{} + (uint32_t{is_least} << 31);
  }
  static GRAPHPRESS_INLINE Wide Flipped(Wide values, Bits sign) {
    return Wide(Bits(values) ^ sign);
  }

  // NaN wins. It is kept apart, so that each value waits for only one instruction on the last.
  struct Largest {
    GRAPHPRESS_INLINE void Include(Wide values) {
      number = number > values ? number : values;
      nan = values != values ? values : nan;
    }
    GRAPHPRESS_INLINE Wide Result() const { return nan != nan ? nan : number; }

    Wide number = Filled<Wide>(-__builtin_inff()), nan = {};
  };

  // Each vector has `lanes` columns, or a whole vector of them if there are more.
  template <int kVectors>
  static GRAPHPRESS_INLINE void Columns(Bits sign, const float* input, int rows, ptrdiff_t stride,
                                        int lanes, float* output) {
    Largest largest[kVectors];
    for (ptrdiff_t row = 0; row < rows; ++row) {
      GRAPHPRESS_UNROLL
      for (int i = 0; i < kVectors; ++i) {
        const Wide values = Square<Wide>::LoadUpTo(input + row * stride + i * kLanes, lanes);
        largest[i].Include(Flipped(values, sign));
      }
    }
    GRAPHPRESS_UNROLL
    for (int i = 0; i < kVectors; ++i)
      Square<Wide>::StoreUpTo(output + i * kLanes, Flipped(largest[i].Result(), sign), lanes);
  }

  static GRAPHPRESS_INLINE Wide Sum(const Wide* columns, int count) {
    // Parts of a few values each keep the rounding error small.
    constexpr int kPart = 8;
    Wide sum = {};
    for (int first = 0; first < count; first += kPart) {
      Wide part = columns[first];
      for (int i = first + 1; i < Least(first + kPart, count); ++i) part += columns[i];
      sum += part;
    }
    return sum;
  }

  static GRAPHPRESS_INLINE Wide Extreme(Bits sign, const Wide* columns, int count) {
    Largest largest;
    for (int i = 0; i < count; ++i) largest.Include(Flipped(columns[i], sign));
    return Flipped(largest.Result(), sign);
  }

  // The first of equal values wins, and NaN never does.
  static GRAPHPRESS_INLINE Wide Place(Bits sign, const Wide* columns, int count) {
    Wide largest = Flipped(*columns, sign), best = {}, place = {};
    for (int i = 1; i < count; ++i) {
      const Wide next = Flipped(columns[i], sign);
      const auto wins = (next == next) & ~(next <= largest);
      place += 1.0f;
      largest = wins ? next : largest, best = wins ? place : best;
    }
    return best;
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_SIMD_REDUCTIONS_H_
