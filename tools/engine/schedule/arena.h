// Lays tensors out in one block of memory, where those that are never needed together may overlap.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_ARENA_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_ARENA_H_

#include <cstddef>
#include <vector>

namespace graphpress {

struct Lifetime {
  size_t bytes;
  int first_layer, last_layer;
};

struct ArenaLayout {
  ArenaLayout(const std::vector<Lifetime>& tensors, int threads);

  std::vector<size_t> offsets;
  size_t bytes = 0;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_ARENA_H_
