#include "tools/kernels/int16_limits.h"

#include <algorithm>
#include <cstdlib>

namespace graphpress {
namespace {

constexpr int kLargestPair = 32767 / 255;

int16_t PairSize(const int8_t* pair) {
  const int16_t sum = pair[0] + pair[1];
  return std::max<int16_t>(sum, -sum);
}

uint16_t SafeSquaredNorm(int64_t squared_norm) {
  return std::min<int64_t>(32767 * 32767 / std::max<int64_t>(4 * squared_norm, 1), 65535);
}

}  // namespace

std::vector<int8_t> SplitLargePairs(int8_t* weights, int steps, size_t step_bytes,
                                    std::vector<int32_t>& ids) {
  std::vector<int8_t> extra;
  for (int step = 0; step < steps; ++step, weights += step_bytes) {
    int16_t largest = 0;
    for (size_t i = 0; i < step_bytes / 2; ++i)
      largest = std::max(largest, PairSize(weights + 2 * i));
    if (largest <= kLargestPair) continue;
    ids.push_back(step);
    extra.resize(extra.size() + step_bytes);
    for (size_t i = 0; i < step_bytes; i += 2) {
      if (PairSize(weights + i) > kLargestPair)
        std::swap(weights[i], extra[extra.size() - step_bytes + i]);
    }
  }
  return extra;
}

void FindSafeSquaredNorms(const int8_t* weights, int steps, size_t step_bytes, SquaredNorms* safe) {
  constexpr int kMaxLanes = kMaxPanelChannels * kStepBytes / 2;
  const int lanes = step_bytes / 2;
  // For each run length, the squared norms of the current run: of all weights, and of positive
  // ones.
  int32_t all[kRunKinds + 1][kMaxLanes] = {}, positive[kRunKinds + 1][kMaxLanes] = {};
  int32_t largest[kRunKinds] = {}, largest_of_a_sign[kRunKinds] = {};
  for (int step = 1; step <= steps; ++step, weights += step_bytes) {
    for (int i = 0; i < lanes; ++i) {
      const int16_t a = weights[2 * i], b = weights[2 * i + 1];
      const uint16_t a2 = a * a, b2 = b * b;
      all[0][i] += uint16_t(a2 + b2);
      positive[0][i] += uint16_t((a > 0 ? a2 : 0) + (b > 0 ? b2 : 0));
    }
    for (int kind = 0; kind < kRunKinds && (step % (2 << kind) == 0 || step == steps); ++kind) {
      int32_t most = largest[kind], most_of_a_sign = largest_of_a_sign[kind];
      for (int i = 0; i < lanes; ++i) {
        most = std::max(most, all[kind][i]);
        most_of_a_sign =
            std::max(most_of_a_sign, std::max(positive[kind][i], all[kind][i] - positive[kind][i]));
        if (kind + 1 < kRunKinds) {
          all[kind + 1][i] += all[kind][i];
          positive[kind + 1][i] += positive[kind][i];
        }
        all[kind][i] = positive[kind][i] = 0;
      }
      largest[kind] = most, largest_of_a_sign[kind] = most_of_a_sign;
    }
  }
  for (int kind = 0; kind < kRunKinds; ++kind) {
    // Without a zero point no input is negative, so weights of opposite signs cannot add up.
    safe[0].of_run[kind] = SafeSquaredNorm(largest_of_a_sign[kind]);
    safe[1].of_run[kind] = SafeSquaredNorm(largest[kind]);
  }
}

std::vector<uint8_t> CutIntoRuns(const int8_t* weights, int steps, size_t step_bytes) {
  constexpr int kLargestRun = 32767 / 128, kMostSteps = 255;
  const size_t lanes = step_bytes / 2;
  std::vector<uint8_t> runs;
  for (int first = 0; first < steps; first += std::max<int>(runs.back(), 1)) {
    int16_t sizes[2 * kMaxPanelChannels] = {};
    int length = 0;
    for (; length < std::min(steps - first, kMostSteps); ++length) {
      const int8_t* step = weights + (first + length) * step_bytes;
      int16_t largest = 0;
      for (size_t i = 0; i < lanes; ++i) {
        sizes[i] += std::abs(step[i]) + std::abs(step[lanes + i]);
        largest = std::max(largest, sizes[i]);
      }
      if (largest > kLargestRun) break;
    }
    runs.push_back(length);
  }
  runs.push_back(0);
  return runs;
}

}  // namespace graphpress
