#include "tools/kernels/int16_limits.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace graphpress {
namespace {

int16_t PairSize(const int8_t* pair) {
  const int16_t sum = pair[0] + pair[1];
  return std::max<int16_t>(sum, -sum);
}

using Words = int16_t __attribute__((vector_size(16)));
using UnsignedWords = uint16_t __attribute__((vector_size(16)));
using Dwords = int32_t __attribute__((vector_size(16)));
// These hold a run's squared norm exactly, and SSE2 has a maximum for them but not for int32.
using Floats = float __attribute__((vector_size(16)));

// Of eight pairs of weights, the even ones and then the odd ones.
struct RunNorms {
  Floats all[2], positive[2];
};

struct Maxima {
  Floats all, of_a_sign;
};

Floats Larger(Floats a, Floats b) { return a > b ? a : b; }

uint16_t SafeSquaredNorm(Floats squared_norms) {
  const float largest =
      std::max({squared_norms[0], squared_norms[1], squared_norms[2], squared_norms[3], 1.0f});
  return std::min(32767 * 32767 / (4 * int32_t(largest)), 65535);
}

void Widen(UnsignedWords words, Floats* halves) {
  halves[0] = __builtin_convertvector(Dwords(words) & 0xffff, Floats);
  halves[1] = __builtin_convertvector(Dwords(words) >> 16 & 0xffff, Floats);
}

// Of 2^kLevel steps, or of the `steps` that are left. It raises the maxima of each run within them,
// which form a binary heap whose root is `maxima[node]`.
template <int kLevel>
[[gnu::always_inline]] inline RunNorms MeasureRun(const int8_t* weights, int steps,
                                                  size_t step_bytes, Maxima* maxima, int node) {
  RunNorms norms;
  if constexpr (kLevel == 0) {
    UnsignedWords pairs;
    std::memcpy(&pairs, weights, sizeof pairs);
    const Words a = Words(pairs << 8) >> 8, b = Words(pairs) >> 8;
    const auto a2 = UnsignedWords(a * a), b2 = UnsignedWords(b * b);
    Widen(a2 + b2, norms.all);
    Widen((a2 & UnsignedWords(a > 0)) + (b2 & UnsignedWords(b > 0)), norms.positive);
  } else {
    constexpr int kHalf = 1 << (kLevel - 1);
    norms = MeasureRun<kLevel - 1>(weights, steps, step_bytes, maxima, 2 * node);
    RunNorms rest = {};
    if (steps > kHalf) {
      rest = MeasureRun<kLevel - 1>(weights + kHalf * step_bytes, steps - kHalf, step_bytes, maxima,
                                    2 * node + 1);
    }
    Maxima& most = maxima[node];
    for (int i = 0; i < 2; ++i) {
      const Floats all = norms.all[i] += rest.all[i],
                   positive = norms.positive[i] += rest.positive[i];
      most = {Larger(most.all, all), Larger(most.of_a_sign, Larger(positive, all - positive))};
    }
  }
  return norms;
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

int LargestPair(const int8_t* weights, size_t bytes) {
  int16_t largest = 0;
  for (size_t i = 0; i < bytes / 2; ++i) {
    const int16_t a = weights[2 * i], b = weights[2 * i + 1];
    const int16_t sum = std::abs(a + b), difference = std::abs(a - b);
    // If the signs differ, the larger weight alone counts.
    largest = std::max<int16_t>(largest, std::max<int16_t>(sum, (sum + difference) >> 1));
  }
  return largest;
}

Table<SquaredNorms> SafeSquaredNorms(const int8_t* weights, int steps, size_t step_bytes) {
  Table<SquaredNorms> safe(2 * DivideUp(steps, kStepsPerNorms));
  for (int first = 0; first < steps; first += kLongestRun) {
    Maxima maxima[kLongestRun] = {};
    for (size_t i = 0; i < step_bytes; i += sizeof(Words)) {
      MeasureRun<kRunKinds>(weights + first * step_bytes + i, steps - first, step_bytes, maxima, 1);
    }
    SquaredNorms* block = &safe[first / kStepsPerNorms * 2];
    for (int kind = 0; kind < kRunKinds; ++kind) {
      const int length = 2 << kind, index = kFirstRunOfKind[kind] + first % kStepsPerNorms / length;
      // An incomplete run keeps its limit of zero.
      for (int run = 0; run < std::min(steps - first, kLongestRun) / length; ++run) {
        const Maxima& most = maxima[kLongestRun / length + run];
        // Without a zero point no input is negative, so weights of opposite signs cannot add up.
        block[0].of_run[index + run] = SafeSquaredNorm(most.of_a_sign);
        block[1].of_run[index + run] = SafeSquaredNorm(most.all);
      }
    }
  }
  return safe;
}

uint16_t SafeSquaredNormOfRow(const int8_t* weights, int steps, size_t step_bytes) {
  Maxima maxima[kLongestRun] = {};
  for (size_t i = 0; i < step_bytes; i += sizeof(Words))
    MeasureRun<kRunKinds>(weights + i, steps, step_bytes, maxima, 1);
  return SafeSquaredNorm(maxima[1].all);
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
