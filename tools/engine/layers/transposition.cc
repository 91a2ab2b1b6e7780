#include "tools/engine/layers/transposition.h"

#include <cstring>

namespace graphpress {
namespace {

typedef uint32_t FourWords __attribute__((vector_size(16)));
typedef uint8_t SixteenBytes __attribute__((vector_size(16)));

FourWords Interleave(FourWords a, FourWords b, bool upper) {
  return upper ? __builtin_shufflevector(a, b, 2, 6, 3, 7)
               : __builtin_shufflevector(a, b, 0, 4, 1, 5);
}
SixteenBytes Interleave(SixteenBytes a, SixteenBytes b, bool upper) {
  return upper ? __builtin_shufflevector(a, b, 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30,
                                         15, 31)
               : __builtin_shufflevector(a, b, 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7,
                                         23);
}

// Some rows of one matrix of the output. They end where the next band starts.
struct MatrixBand {
  int32_t source, first_row;
};

// A block has kColumns columns, each of which is one vector of the input.
template <typename Element, typename Vector, int kColumns>
class Turner {
 public:
  static void TurnBands(const MatrixBand* band, const MatrixBand* end,
                        const Table<int32_t>& offsets, const Tensor& input, const Tensor& output) {
    for (; band != end; ++band) {
      TurnBand(input.As<Element>() + band->source, offsets, band[1].first_row - band->first_row,
               output.As<Element>() + band->first_row * offsets.size());
    }
  }

 private:
  static constexpr int kRows = sizeof(Vector) / sizeof(Element);

  // The last blocks overlap those before them.
  static void TurnBand(const Element* from, const Table<int32_t>& offsets, int64_t rows,
                       Element* to) {
    const int64_t length = offsets.size();
    if (length == kColumns) {
      for (int64_t next_row = 0; next_row < rows; next_row += kRows) {
        const int64_t row = std::min(next_row, rows - kRows);
        TurnBlock(from + row, offsets.data(), to + row * kColumns, kColumns);
      }
      return;
    }
    // Each pass writes whole cache lines, since rows may all compete for one set of the cache.
    constexpr int64_t kLine = kCacheLineBytes / sizeof(Element);
    for (int64_t left = 0; left < length; left += kLine) {
      for (int64_t next_row = 0; next_row < rows; next_row += kRows) {
        const int64_t row = std::min(next_row, rows - kRows);
        for (int64_t next = left; next < std::min(left + kLine, length); next += kColumns) {
          const int64_t column = std::min(next, length - kColumns);
          TurnBlock(from + row, &offsets[column], to + row * length + column, length);
        }
      }
    }
  }

  static void TurnBlock(const Element* from, const int32_t* offsets, Element* to, int64_t stride) {
    Vector block[kColumns], mixed[kColumns];
    for (int i = 0; i < kColumns; ++i) std::memcpy(block + i, from + offsets[i], sizeof(Vector));
    for (int width = 1; width < kColumns; width *= 2) {
      for (int i = 0; i < kColumns; ++i)
        mixed[i] = Interleave(block[i / 2], block[i / 2 + kColumns / 2], i % 2);
      for (int i = 0; i < kColumns; ++i) block[i] = mixed[i];
    }
    if (kColumns < kRows && stride == kColumns) return void(std::memcpy(to, block, sizeof block));
    for (int row = 0; row < kRows; ++row) {
      std::memcpy(to + row * stride, reinterpret_cast<const Element*>(block) + row * kColumns,
                  kColumns * sizeof(Element));
    }
  }
};

auto TurnerOf(int element_bytes, int64_t columns) {
  if (element_bytes > 1) return Turner<uint32_t, FourWords, 4>::TurnBands;
  if (columns >= 8) return Turner<uint8_t, SixteenBytes, 8>::TurnBands;
  return columns >= 4 ? Turner<uint8_t, SixteenBytes, 4>::TurnBands
                      : Turner<uint8_t, SixteenBytes, 2>::TurnBands;
}

}  // namespace

bool SuitsTransposition(int element_bytes, int64_t rows, int64_t columns) {
  // A shuffle of channels has as few as two columns.
  if (element_bytes == 1) return rows >= int64_t{sizeof(SixteenBytes)} && columns >= 2;
  return element_bytes == sizeof(float) && rows >= 8 && columns >= 8;
}

Execution Transposition(const std::vector<Offsets>& axes, Table<int32_t> row, const Tensor& input,
                        const Tensor& output) {
  constexpr int64_t kLeastBandBytes = 256;
  const int64_t bytes = ElementBytes(input.type), rows = axes.back().size(), length = row.size();
  const int64_t height = std::max(kCacheLineBytes / bytes, kLeastBandBytes / bytes / length);
  // The last band of a matrix also takes the rows that are left over.
  const int64_t per_matrix = std::max<int64_t>(rows / height, 1);
  const int64_t count = output.Size() / length / rows * per_matrix;
  Table<MatrixBand> bands(count + 1);
  for (int64_t i = 0; i <= count; ++i) {
    const int32_t first_row = i / per_matrix * rows + i % per_matrix * height;
    bands[i] = {int32_t(PlaceOf(axes, first_row)), first_row};
  }
  return {[bands = std::move(bands), row = std::move(row), turn = TurnerOf(bytes, length), count,
           &input, &output](const Workers& workers) {
    ForEachRange(workers, count, output.Size() / count, [&](int64_t first, int64_t end, uint8_t*) {
      turn(&bands[first], &bands[end], row, input, output);
    });
  }};
}

}  // namespace graphpress
