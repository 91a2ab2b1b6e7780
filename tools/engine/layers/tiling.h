// Cuts a matrix product into tasks: blocks of its rows, by slices of its panels.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_TILING_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_TILING_H_

#include <algorithm>

#include "tools/engine/layers/layer.h"
#include "tools/kernels/buffer.h"

namespace graphpress {

// What a block of rows may take of the first-level cache, or of the second.
constexpr int64_t kFirstLevelBlockBytes = 16 << 10, kSecondLevelBlockBytes = 128 << 10;

// Enough for threads to finish at about the same time, even on cores of unequal speed.
constexpr int kTasksPerThread = 16;

struct ProductSize {
  int64_t rows;
  int64_t row_bytes;  // What one row of a block keeps in cache.
  int panels;
  int64_t weight_bytes;
  float cycles;    // Of the whole product, roughly.
  int least_rows;  // That repay a pass over the weights.
  int row_multiple;
  bool has_costly_rows = false;  // Threads should not each prepare the same ones.
  int64_t small_block_bytes = kFirstLevelBlockBytes;  // For weights that stay in cache.
  int tasks_per_thread = kTasksPerThread;
};

class Tiling {
 public:
  struct Task {
    int64_t first_row;
    int rows;
    int first_panel, end_panel;
  };

  Tiling(const ProductSize& size, int threads);

  int max_rows() const { return max_rows_; }
  // For the same product with fewer rows, which may then be cut into larger blocks.
  int max_rows_of_any_part() const { return max_rows_of_any_part_; }
  // How often the weights come from beyond a core's caches.
  int weight_passes() const { return holds_weights_ ? 1 : blocks_; }
  // Scratch memory starts with a cache line of the tiling's own.
  static size_t ScratchBytes(size_t own_bytes) { return kCacheLineBytes + own_bytes; }

  // Calls run(task, prepared, scratch) for each task. `prepared` lasts from one task to the next on
  // a thread while their rows are the same, and is otherwise -1: there `run` notes what it has put
  // in `scratch`.
  template <typename Run>
  void ForEach(const Workers& workers, const Run& run) {
    struct Note {
      int block, prepared;
    };
    for (int thread = 0; slices_ > 1 && thread < workers.threads; ++thread) {
      reinterpret_cast<Note*>(workers.scratch + thread * workers.scratch_bytes)->block = -1;
    }
    workers.ForEach(blocks_ * slices_, [&](int index, uint8_t* scratch) {
      const int block = index / slices_, first_panel = index % slices_ * slice_panels_;
      Note& note = *reinterpret_cast<Note*>(scratch);
      if (slices_ == 1 || note.block != block) note = {block, -1};
      const int64_t first = FirstRow(block);
      run(Task{first, static_cast<int>(FirstRow(block + 1) - first), first_panel,
               std::min(first_panel + slice_panels_, size_.panels)},
          note.prepared, scratch + kCacheLineBytes);
    });
  }

 private:
  int64_t FirstRow(int block) const {
    const int64_t even = size_.rows * block / blocks_, multiple = size_.row_multiple;
    return block == blocks_ ? even : (even + multiple / 2) / multiple * multiple;
  }

  ProductSize size_;
  bool holds_weights_;
  int blocks_, max_rows_, max_rows_of_any_part_, slice_panels_, slices_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_TILING_H_
