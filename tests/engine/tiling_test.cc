// Scratch memory that is sized for a product holds any block of the same product with fewer rows.

#include "tools/engine/layers/tiling.h"

#include <iostream>

#include "tests/engine/case.h"

int main() {
  using namespace graphpress;
  int wrong = 0;
  for (int i = 0; i < 3000; ++i) {
    const int rows = Between(1, OneOf({60, 300, 3000})), threads = OneOf({1, 2, 3, 16});
    const int depth = Between(1, OneOf({100, 9000})), panels = Between(1, 50);
    const int multiple = OneOf({1, 4, 6, 16, 32}), block_bytes = OneOf({16 << 10, 128 << 10});
    const auto tiling = [&](int count) {
      const int64_t weights = int64_t{depth} * panels * kMaxPanelChannels;
      return Tiling(
          {count, depth + panels * kMaxPanelChannels, panels, weights, count * weights / 100.f, 48,
           multiple, true, block_bytes, OneOf({1, kTasksPerThread})},
          threads);
    };
    const int room = tiling(rows).max_rows_of_any_part();
    for (int part = rows; part > 0; part -= Between(1, 9)) wrong += tiling(part).max_rows() > room;
  }
  std::cout << wrong << " blocks do not fit\n";
  return wrong != 0;
}
