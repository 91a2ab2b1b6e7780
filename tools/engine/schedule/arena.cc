#include "tools/engine/schedule/arena.h"

#include <algorithm>
#include <numeric>

#include "tools/graphdef/tensor.h"
#include "tools/kernels/buffer.h"

namespace graphpress {
namespace {

constexpr size_t kGroupTensors = 64;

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

}  // namespace

// The largest go first, each to the lowest place that is free all its life. The small ones then
// fill the gaps, and the whole comes close to the most that is live at once.
ArenaLayout::ArenaLayout(const std::vector<Lifetime>& tensors) : offsets(tensors.size()) {
  std::vector<size_t> ends(tensors.size());  // An end is 0 until it is placed.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return tensors[a].bytes > tensors[b].bytes; });
  const std::vector<Lifetime> groups = Groups(tensors);
  std::vector<std::pair<size_t, size_t>> taken;
  for (const size_t index : order) {
    const Lifetime& tensor = tensors[index];
    taken.clear();
    for (size_t first = 0; first < tensors.size(); first += kGroupTensors) {
      if (!Meet(groups[first / kGroupTensors], tensor)) continue;
      for (size_t i = first; i < std::min(first + kGroupTensors, tensors.size()); ++i) {
        if (ends[i] && Meet(tensors[i], tensor)) taken.emplace_back(offsets[i], ends[i]);
      }
    }
    if (!std::is_sorted(taken.begin(), taken.end())) std::sort(taken.begin(), taken.end());
    const uint64_t size = RoundUp(tensor.bytes + kOverreadBytes, kCacheLineBytes);
    size_t& offset = offsets[index];
    for (const auto& [start, end] : taken) {
      if (offset + size <= start) break;
      offset = std::max(offset, end);
    }
    ends[index] = Addressable(offset + size);
    bytes = std::max(bytes, ends[index]);
  }
}

}  // namespace graphpress
