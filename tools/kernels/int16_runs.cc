#include "tools/kernels/int16_runs.h"

#include <algorithm>
#include <array>
#include <cstdlib>

namespace graphpress {
namespace {

constexpr int kLaneBudget = 128;
constexpr int kMaxRunLength = 16;
// How many recent runs a step is offered to. More find longer runs, but take longer to pack and
// scatter the kernel's reads.
constexpr int kOpenRuns = 64;

// For each lane, the sum of its positive weights and the magnitude of its negative ones.
using Load = std::array<uint8_t, kMaxInt16StepBytes>;

struct Run {
  Load room;
  int length = 0;
  std::array<int32_t, kMaxRunLength> steps;
};

bool Overflows(const int8_t* pair) { return std::abs(pair[0] + pair[1]) > kLaneBudget; }

void SplitOverflowingSteps(Steps& steps) {
  const size_t count = steps.ids.size();
  for (size_t step = 0; step < count; ++step) {
    int overflows = 0;
    for (int i = 0; i < steps.bytes; i += 2) overflows += Overflows(steps[step] + i);
    if (!overflows) continue;
    const size_t extra = steps.ids.size();
    steps.ids.push_back(steps.ids[step]);
    steps.weights.resize(steps.weights.size() + steps.bytes);
    for (int i = 0; i < steps.bytes; i += 2) {
      if (Overflows(steps[step] + i)) std::swap(steps[step][i], steps[extra][i]);
    }
  }
}

Load LoadOf(const int8_t* weights, int bytes) {
  Load load = {};
  for (int i = 0; i < bytes; i += 2) {
    load[i] = std::max<int>(weights[i], 0) + std::max<int>(weights[i + 1], 0);
    load[i + 1] = std::max(-weights[i], 0) + std::max(-weights[i + 1], 0);
  }
  return load;
}

bool Fits(const Load& load, const Run& run) {
  uint8_t excess = 0;  // No early exit, so that the loop vectorizes.
  for (size_t i = 0; i < load.size(); ++i) excess |= std::max(load[i], run.room[i]) - run.room[i];
  return !excess && run.length < kMaxRunLength;
}

}  // namespace

std::vector<uint8_t> ArrangeInInt16Runs(Steps& steps) {
  SplitOverflowingSteps(steps);
  std::vector<Run> runs;
  for (size_t step = 0; step < steps.ids.size(); ++step) {
    const Load load = LoadOf(steps[step], steps.bytes);
    auto run = std::find_if(runs.end() - std::min<size_t>(runs.size(), kOpenRuns), runs.end(),
                            [&](const Run& open) { return Fits(load, open); });
    if (run == runs.end()) {
      run = runs.emplace(run);
      run->room.fill(kLaneBudget);
    }
    for (size_t i = 0; i < load.size(); ++i) run->room[i] -= load[i];
    run->steps[run->length++] = step;
  }

  // Runs of one length go together, which keeps the kernel's branches predictable.
  Steps arranged(0, steps.bytes);
  arranged.weights.reserve(steps.weights.size());
  arranged.ids.reserve(steps.ids.size());
  std::vector<uint8_t> lengths;
  for (int length = 1; length <= kMaxRunLength; ++length) {
    for (const Run& run : runs) {
      if (run.length != length) continue;
      lengths.push_back(length);
      for (int i = 0; i < length; ++i) {
        const int8_t* weights = steps[run.steps[i]];
        arranged.weights.insert(arranged.weights.end(), weights, weights + steps.bytes);
        arranged.ids.push_back(steps.ids[run.steps[i]]);
      }
    }
  }
  steps = std::move(arranged);
  return lengths;
}

}  // namespace graphpress
