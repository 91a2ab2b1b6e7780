// The tokens of a padded batch that can reach a result.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_TOKEN_RANGES_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_TOKEN_RANGES_H_

#include <algorithm>
#include <cstdint>

namespace graphpress {

// The tokens [first, end) of one sample.
struct TokenRange {
  // The shortest range that holds every token for which matters(token) is true.
  template <typename Matters>
  static TokenRange Around(int32_t tokens, const Matters& matters) {
    TokenRange range = {0, tokens};
    while (range.end > 0 && !matters(range.end - 1)) --range.end;
    while (range.first < range.end && !matters(range.first)) ++range.first;
    return range;
  }

  int32_t size() const { return end - first; }
  TokenRange JoinedWith(const TokenRange& other) const {
    if (!size() || !other.size()) return size() ? *this : other;
    return {std::min(first, other.first), std::max(end, other.end)};
  }

  int32_t first = 0, end = 0;
};

// A range for each sample. A tensor is seen as [samples][tokens][any].
struct TokenRanges {
  // Of a tensor with `items` equal parts in all, such as rows or elements: those in the ranges.
  int64_t Count(int64_t items) const {
    int64_t count = 0;
    for (int64_t i = 0; i < samples; ++i) count += of_sample[i].size();
    return count * (items / (samples * tokens));
  }

  // Numbers those items from zero, and takes the numbers [from, to). It calls run(first, count) for
  // each run of adjacent items among them, where `first` is a place in the tensor.
  template <typename Run>
  void ForEachRun(int64_t items, int64_t from, int64_t to, const Run& run) const {
    const int64_t per_token = items / (samples * tokens);
    int64_t first = 0, count = 0;
    for (int64_t i = 0; i < samples && to > 0; ++i) {
      const int64_t size = of_sample[i].size() * per_token;
      const int64_t skipped = std::max<int64_t>(from, 0), taken = std::min(to, size) - skipped;
      from -= size, to -= size;
      if (taken <= 0) continue;
      const int64_t place = (i * tokens + of_sample[i].first) * per_token + skipped;
      if (place != first + count) {
        if (count) run(first, count);
        first = place, count = 0;
      }
      count += taken;
    }
    if (count) run(first, count);
  }

  int64_t samples, tokens;
  const TokenRange* of_sample;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_TOKEN_RANGES_H_
