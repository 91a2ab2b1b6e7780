#include "tools/engine/layers/tiling.h"

#include "tools/kernels/cpu.h"

namespace graphpress {
namespace {

// A shorter task costs more to hand over than to do.
constexpr float kLeastTaskCycles = 7000;
// Less still repays a thread that would have none, and keeps its rows in its cache.
constexpr float kLeastThreadCycles = 2500;

// With few panels, only smaller blocks keep many threads busy. Each block adds a pass over the
// weights, which costs about as much as a quarter of the rows that repay it. Preparing costly rows
// takes about as long as one panel does.
int64_t QuickestBlockCount(const ProductSize& size, int64_t blocks, int64_t threads) {
  const int64_t units = size.rows / size.row_multiple;
  const auto cost = [&](int64_t count) {
    const int64_t rows = DivideUp(units, count) * size.row_multiple;
    return DivideUp(count * size.panels, threads) * (rows + size.least_rows / 4) +
           rows * size.has_costly_rows;
  };
  int64_t best = blocks;
  for (int64_t count = blocks + 1; count <= std::min(units, threads); ++count) {
    if (cost(count) < cost(best)) best = count;
  }
  return best;
}

}  // namespace

Tiling::Tiling(const ProductSize& size, int threads) : size_(size) {
  // Each block reads all the weights. If they stay in the second-level cache, blocks can be small;
  // if not, there should be few blocks, and it is the block that stays there.
  const int64_t cache = SecondLevelCacheBytes() / 2;
  holds_weights_ = size.weight_bytes <= cache;
  int64_t rows = std::max<int64_t>(
      (holds_weights_ ? size.small_block_bytes : cache) / size.row_bytes, size.least_rows);
  max_rows_of_any_part_ =
      std::min(size.rows, std::max<int64_t>(rows, 2 * size.least_rows) + 2 * size.row_multiple);
  const int64_t busy_threads = std::clamp<float>(size.cycles / kLeastThreadCycles, 1, threads);
  const int64_t tasks = threads == 1
                            ? 1
                            : std::clamp<float>(size.cycles / kLeastTaskCycles, busy_threads,
                                                threads * size.tasks_per_thread);
  // Threads that split the rows find them in their own caches, where the last layer left them.
  if (holds_weights_) rows = std::min(rows, std::max<int64_t>(size.rows / tasks, size.least_rows));
  int64_t blocks = std::clamp<int64_t>(size.rows / size.least_rows, 1, DivideUp(size.rows, rows));
  const bool spares_rows = size.has_costly_rows && size.rows >= int64_t{size.least_rows} * threads;
  if ((holds_weights_ || spares_rows) && tasks >= threads &&
      size.rows * 2 >= int64_t{size.least_rows} * threads) {
    blocks = std::max<int64_t>(blocks, threads);
  }
  if (blocks > threads) blocks = RoundUp(blocks, threads);
  if (tasks > blocks * size.panels || size.has_costly_rows)
    blocks = QuickestBlockCount(size, blocks, busy_threads);
  blocks_ = std::clamp<int64_t>(size.rows / size.row_multiple, 1, blocks);
  max_rows_ = std::min(size.rows, DivideUp(size.rows, blocks_) + size.row_multiple - 1);
  slice_panels_ = DivideUp(size.panels, DivideUp(tasks, blocks_));
  slices_ = DivideUp(size.panels, slice_panels_);
}

}  // namespace graphpress
