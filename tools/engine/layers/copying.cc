#include "tools/engine/layers/copying.h"

#include <cstring>

namespace graphpress {
namespace {

// Two copies of a fixed size, from a row's start and to its end, spare a call to memcpy.
template <int kBytes>
void CopyRowsOfAtLeast(const uint8_t* from, int64_t bytes, int64_t rows, uint8_t* to,
                       int64_t stride) {
  if constexpr (kBytes > 1) {
    if (bytes < kBytes) return CopyRowsOfAtLeast<kBytes / 2>(from, bytes, rows, to, stride);
  }
  for (; rows > 0; --rows, from += bytes, to += stride) {
    if (bytes > 2 * kBytes) {
      std::memcpy(to, from, bytes);
      continue;
    }
    std::memcpy(to, from, kBytes);
    if (bytes > kBytes) std::memcpy(to + bytes - kBytes, from + bytes - kBytes, kBytes);
  }
}

}  // namespace

void CopyRows(const uint8_t* from, int64_t bytes, int64_t rows, uint8_t* to, int64_t stride) {
  if (bytes) CopyRowsOfAtLeast<128>(from, bytes, rows, to, stride);
}

}  // namespace graphpress
