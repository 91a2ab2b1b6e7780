#include "tools/engine/layers/transposition.h"

namespace graphpress {
namespace {

constexpr int64_t kSide = 4, kLineElements = kCacheLineBytes / sizeof(uint32_t);

void TurnSquare(const uint32_t* from, const int32_t* offsets, uint32_t* to, int64_t stride) {
  typedef uint32_t Four __attribute__((vector_size(16), aligned(4), may_alias));
  const auto load = [&](int i) -> Four {
    return *reinterpret_cast<const Four*>(from + offsets[i]);
  };
  const auto store = [&](int i, Four values) {
    *reinterpret_cast<Four*>(to + i * stride) = values;
  };
  const Four a = load(0), b = load(1), c = load(2), d = load(3);
  const Four ac_low = __builtin_shufflevector(a, c, 0, 4, 1, 5);
  const Four ac_high = __builtin_shufflevector(a, c, 2, 6, 3, 7);
  const Four bd_low = __builtin_shufflevector(b, d, 0, 4, 1, 5);
  const Four bd_high = __builtin_shufflevector(b, d, 2, 6, 3, 7);
  store(0, __builtin_shufflevector(ac_low, bd_low, 0, 4, 1, 5));
  store(1, __builtin_shufflevector(ac_low, bd_low, 2, 6, 3, 7));
  store(2, __builtin_shufflevector(ac_high, bd_high, 0, 4, 1, 5));
  store(3, __builtin_shufflevector(ac_high, bd_high, 2, 6, 3, 7));
}

// Writes `rows` rows of the output. The last squares overlap those before them.
void TurnBand(const uint32_t* from, const Table<int32_t>& offsets, int64_t rows, uint32_t* to) {
  const int64_t length = offsets.size();
  // Each pass writes whole cache lines, since rows may all compete for one set of the cache.
  for (int64_t left = 0; left < length; left += kLineElements) {
    for (int64_t next_row = 0; next_row < rows; next_row += kSide) {
      const int64_t row = std::min(next_row, rows - kSide);
      for (int64_t next = left; next < std::min(left + kLineElements, length); next += kSide) {
        const int64_t column = std::min(next, length - kSide);
        TurnSquare(from + row, &offsets[column], to + row * length + column, length);
      }
    }
  }
}

}  // namespace

Execution Transposition(std::vector<Offsets> axes, Table<int32_t> row, const Tensor& input,
                        const Tensor& output) {
  return {[axes = std::move(axes), row = std::move(row), &input, &output](const Workers& workers) {
    // The last band of a matrix also takes the rows that are left over.
    const int64_t rows = axes.back().size(), length = row.size();
    const int64_t bands = std::max<int64_t>(rows / kLineElements, 1);
    ForEachRange(workers, output.Size() / length / rows * bands, kLineElements * length,
                 [&](int64_t band, int64_t end, uint8_t*) {
                   for (; band < end; ++band) {
                     const int64_t top = band % bands * kLineElements,
                                   first = band / bands * rows + top;
                     TurnBand(input.As<uint32_t>() + PlaceOf(axes, first), row,
                              band % bands == bands - 1 ? rows - top : kLineElements,
                              output.As<uint32_t>() + first * length);
                   }
                 });
  }};
}

}  // namespace graphpress
