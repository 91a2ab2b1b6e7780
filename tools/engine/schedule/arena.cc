#include "tools/engine/schedule/arena.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "tools/graphdef/tensor.h"
#include "tools/kernels/buffer.h"

namespace graphpress {
namespace {

constexpr size_t kGroupTensors = 64;
constexpr size_t kLeastCenteredBytes = 64 << 10;  // Threads seldom share a smaller tensor.

using Order = std::vector<size_t>;  // Of tensors, from the largest.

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

// Each tensor goes to the middle of the first slot that is free all its life. The first half of the
// threads then writes below that point in every layer, and the rest above it. Writing where a
// distant core wrote last would take three times as long.
void PlaceCentered(const std::vector<Lifetime>& tensors, const Order& order, ArenaLayout& layout) {
  struct Slot {
    uint64_t start, size;
    std::map<int, int> uses;  // The first layer of each, by its last.
  };
  std::vector<Slot> slots;
  for (const size_t index : order) {
    const Lifetime& tensor = tensors[index];
    const uint64_t size = PaddedBytes(tensor);
    auto slot = std::find_if(slots.begin(), slots.end(), [&](const Slot& each) {
      const auto next = each.uses.lower_bound(tensor.first_layer);
      return next == each.uses.end() || next->second > tensor.last_layer;
    });
    if (slot == slots.end()) {
      slot = slots.insert(slot, {layout.bytes, size, {}});
      layout.bytes = Addressable(layout.bytes + size);
    }
    slot->uses[tensor.last_layer] = tensor.first_layer;
    layout.offsets[index] = slot->start + RoundUp((slot->size - size) / 2, kCacheLineBytes);
  }
}

// Each goes to the lowest place that is free all its life, after what the layout has so far. The
// small ones fill the gaps, and the whole comes close to the most that is live at once.
void PlaceTightly(const std::vector<Lifetime>& tensors, const Order& order, ArenaLayout& layout) {
  std::vector<size_t>& offsets = layout.offsets;
  std::vector<size_t> ends(tensors.size());  // An end is 0 until it is placed.
  const size_t base = layout.bytes;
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
    const uint64_t size = PaddedBytes(tensor);
    size_t& offset = offsets[index] = base;
    for (const auto& [start, end] : taken) {
      if (offset + size <= start) break;
      offset = std::max(offset, end);
    }
    ends[index] = Addressable(offset + size);
    layout.bytes = std::max(layout.bytes, ends[index]);
  }
}

}  // namespace

ArenaLayout::ArenaLayout(const std::vector<Lifetime>& tensors, int threads)
    : offsets(tensors.size()) {
  Order order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(),
                   [&](size_t a, size_t b) { return tensors[a].bytes > tensors[b].bytes; });
  const auto first_small = std::find_if(order.begin(), order.end(), [&](size_t index) {
    return threads == 1 || tensors[index].bytes < kLeastCenteredBytes;
  });
  PlaceCentered(tensors, {order.begin(), first_small}, *this);
  PlaceTightly(tensors, {first_small, order.end()}, *this);
}

}  // namespace graphpress
