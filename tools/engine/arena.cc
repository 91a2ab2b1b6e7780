#include "tools/engine/arena.h"

#include <algorithm>

#include "tools/kernels/buffer.h"

namespace graphpress {

size_t ArenaLayout::Place(size_t bytes) {
  bytes = RoundUp(bytes + kOverreadBytes, kCacheLineBytes);
  size_t offset = 0;
  for (const auto& [start, end] : ends_by_offset_) {
    if (offset + bytes <= start) break;
    offset = end;
  }
  ends_by_offset_[offset] = offset + bytes;
  bytes_ = std::max(bytes_, offset + bytes);
  return offset;
}

}  // namespace graphpress
