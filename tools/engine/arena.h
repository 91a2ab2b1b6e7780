#ifndef GRAPHPRESS_TOOLS_ENGINE_ARENA_H_
#define GRAPHPRESS_TOOLS_ENGINE_ARENA_H_

#include <cstddef>
#include <map>

namespace graphpress {

// Lays tensors out in one block of memory, reusing the places of those that are no longer needed.
class ArenaLayout {
 public:
  // Returns the lowest free offset, which is the likeliest to be in cache.
  size_t Place(size_t bytes);
  void Release(size_t offset) { ends_by_offset_.erase(offset); }

  size_t bytes() const { return bytes_; }

 private:
  std::map<size_t, size_t> ends_by_offset_;
  size_t bytes_ = 0;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_ARENA_H_
