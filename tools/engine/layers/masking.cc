#include "tools/engine/layers/masking.h"

#include <cmath>
#include <cstring>

namespace graphpress {
namespace {

// A score this low, beside one that is at most a tenth as low, gets a weight of exactly zero.
constexpr float kMaskingScore = -1e4;

template <typename Holds>
bool Any(int count, const Holds& holds) {
  while (count && !holds(count - 1)) --count;
  return count > 0;
}

// One past the last key that a mask keeps for any query. It reads eight flags at a time.
int EndOfKept(const ScoreTable<uint8_t>& mask, int queries, int keys) {
  int end = 0;
  for (int query = queries; query-- > 0;) {
    const uint8_t* flags = mask.data + query * mask.query_stride;
    int own = keys;
    for (uint64_t eight; own - 8 >= end && (std::memcpy(&eight, flags + own - 8, 8), !eight);) {
      own -= 8;
    }
    while (own > end && !flags[own - 1]) --own;
    end = own;
  }
  return end;
}

// A mask that differs among queries is searched only at its end, where a cache is not yet filled.
// Elsewhere the kernel skips tiles, at less cost.
TokenRange KeysToRead(const AttentionTask& task) {
  const int queries = task.queries.count, keys = task.keys.count;
  const ScoreTable<uint8_t>& mask = task.mask;
  const bool varies = task.bias.query_stride || mask.query_stride;
  const bool only_masks = !task.bias.data && mask.key_stride && keys > queries &&
                          task.masked_score <= kMaskingScore && std::isfinite(task.masked_score);
  const auto is_blind = [&](int query) {
    const uint8_t* flags = mask.data + query * mask.query_stride;
    return std::none_of(flags, flags + keys, [](uint8_t flag) { return flag; });
  };
  if (only_masks && (varies ? !Any(queries, is_blind) : mask.data[0])) {
    return {0, EndOfKept(mask, varies ? queries : 1, keys)};
  }
  const Masking masking = {task.bias, mask, task.masked_score, task.zeroes_masked};
  return varies ? TokenRange{0, keys} : masking.KeysInSight(queries, keys);
}

}  // namespace

TokenRange Masking::KeysInSight(int queries, int keys) const {
  if (!bias.query_stride && !mask.query_stride) queries = 1;
  const auto is_kept = [&](int query, int key) {
    return !mask.data || mask.data[query * mask.query_stride + key * mask.key_stride];
  };
  const auto score = [&](int query, int key) {
    if (!is_kept(query, key)) return masked_score;
    return bias.data ? bias.data[query * bias.query_stride + key * bias.key_stride] : 0;
  };
  const TokenRange range = TokenRange::Around(keys, [&](int key) {
    return Any(queries, [&](int query) { return !(score(query, key) <= kMaskingScore); });
  });
  // A query whose keys are all masked spreads its weight over all of them, unless that is zeroed.
  const auto is_blind = [&](int query) {
    bool has_weights = !zeroes_masked || !std::isfinite(masked_score);
    for (int key = 0; key < keys; ++key) {
      if (score(query, key) >= kMaskingScore / 10) return false;
      has_weights |= is_kept(query, key);
    }
    return has_weights;
  };
  return range.size() == keys || Any(queries, is_blind) ? TokenRange{0, keys} : range;
}

void TrimKeys(AttentionTask& task) {
  const TokenRange range = KeysToRead(task);
  const int first = range.first / kKeysPerTile * kKeysPerTile;
  for (Tokens* tokens : {&task.keys, &task.values}) {
    tokens->data += first * tokens->stride;
    tokens->count = std::min(std::max(range.end - first, 1), tokens->count);
  }
  if (task.bias.data) task.bias.data += first * task.bias.key_stride;
  if (task.mask.data) task.mask.data += first * task.mask.key_stride;
}

}  // namespace graphpress
