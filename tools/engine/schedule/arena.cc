#include "tools/engine/schedule/arena.h"

#include <algorithm>
#include <numeric>
#include <optional>

#include "tools/graphdef/tensor.h"
#include "tools/kernels/buffer.h"

namespace graphpress {
namespace {

constexpr size_t kGroupTensors = 64;
constexpr size_t kLeastCenteredBytes = 64 << 10;  // Threads seldom share a smaller tensor.
constexpr size_t kMostCenters = 32;               // It keeps the search short.

using Taken = std::vector<std::pair<size_t, size_t>>;  // Starts and ends, in order.

uint64_t PaddedBytes(const Lifetime& tensor) {
  return RoundUp(tensor.bytes + kOverreadBytes, kCacheLineBytes);
}

bool Meet(const Lifetime& a, const Lifetime& b) {
  return a.first_layer <= b.last_layer && b.first_layer <= a.last_layer;
}

// Neighbours in the list live at about the same time, so a search can skip most groups of them.
std::vector<Lifetime> Groups(const std::vector<Lifetime>& tensors) {
  std::vector<Lifetime> groups;
  for (size_t i = 0; i < tensors.size(); ++i) {
    if (i % kGroupTensors == 0) groups.push_back(tensors[i]);
    groups.back().first_layer = std::min(groups.back().first_layer, tensors[i].first_layer);
    groups.back().last_layer = std::max(groups.back().last_layer, tensors[i].last_layer);
  }
  return groups;
}

// The small tensors fill the gaps, so the whole comes close to the most that is live at once.
size_t LowestOffset(const Taken& taken, uint64_t size) {
  size_t offset = 0;
  for (const auto& [start, end] : taken) {
    if (offset + size <= start) break;
    offset = std::max(offset, end);
  }
  return offset;
}

// The first half of the threads writes below a center in every layer, and the rest above it.
// Writing where a distant core wrote last would take three times as long.
std::optional<size_t> CenteredOffset(const Taken& taken, uint64_t size,
                                     const std::vector<size_t>& centers) {
  for (const size_t center : centers) {
    // The tensor that set the center was no smaller than this one.
    const size_t offset = RoundUp(center - size / 2, kCacheLineBytes);
    const auto overlaps = [&](const auto& range) {
      return range.first < offset + size && offset < range.second;
    };
    if (std::none_of(taken.begin(), taken.end(), overlaps)) return offset;
  }
  return std::nullopt;
}

}  // namespace

ArenaLayout::ArenaLayout(const std::vector<Lifetime>& tensors, int threads)
    : offsets(tensors.size()) {
  std::vector<size_t> largest_first(tensors.size());
  std::iota(largest_first.begin(), largest_first.end(), 0);
  std::stable_sort(largest_first.begin(), largest_first.end(),
                   [&](size_t a, size_t b) { return tensors[a].bytes > tensors[b].bytes; });
  const std::vector<Lifetime> groups = Groups(tensors);
  std::vector<size_t> ends(tensors.size());  // An end is 0 until its tensor is placed.
  std::vector<size_t> centers;
  Taken taken;
  for (const size_t index : largest_first) {
    const Lifetime& tensor = tensors[index];
    taken.clear();
    for (size_t first = 0; first < tensors.size(); first += kGroupTensors) {
      if (!Meet(groups[first / kGroupTensors], tensor)) continue;
      for (size_t i = first; i < std::min(first + kGroupTensors, tensors.size()); ++i) {
        if (ends[i] && Meet(tensors[i], tensor)) taken.emplace_back(offsets[i], ends[i]);
      }
    }
    if (!std::is_sorted(taken.begin(), taken.end())) std::sort(taken.begin(), taken.end());

    const uint64_t size = PaddedBytes(tensor);
    const bool is_shared = threads > 1 && tensor.bytes >= kLeastCenteredBytes;
    const std::optional<size_t> centered =
        is_shared ? CenteredOffset(taken, size, centers) : std::nullopt;
    offsets[index] = centered ? *centered : LowestOffset(taken, size);
    ends[index] = Addressable(offsets[index] + size);
    bytes = std::max(bytes, ends[index]);
    if (is_shared && !centered && centers.size() < kMostCenters) {
      centers.push_back(offsets[index] + size / 2);
    }
  }
}

}  // namespace graphpress
