#include "tools/kernels/pairing.h"

#include <algorithm>

namespace graphpress {
namespace {

constexpr int kMostStepBytes = kMaxPanelChannels * kStepBytes;

// The least and the largest weight of each input of one step, and zero.
struct Extremes {
  void Include(const int8_t* weights, int count) {
    for (int i = 0; i < count; ++i) {
      least[i] = std::min(least[i], weights[i]), most[i] = std::max(most[i], weights[i]);
    }
  }

  std::pair<int, int> Of(int input) const {
    int low = 0, high = 0;
    for (int i = input; i < kMostStepBytes; i += kStepBytes) {
      low = std::min<int>(low, least[i]), high = std::max<int>(high, most[i]);
    }
    return {low, high};
  }

  int8_t least[kMostStepBytes] = {}, most[kMostStepBytes] = {};
};

}  // namespace

Table<uint8_t> PairingOrder(const int8_t* weights, int inputs, int outputs) {
  Table<uint8_t> order(RoundUp(inputs, kOverreadBytes));
  for (size_t i = 0; i < order.size(); ++i) order[i] = i % kInputsPerPair;
  for (int first = 0; first + kInputsPerPair <= inputs; first += kInputsPerPair) {
    int keys[kInputsPerPair];
    for (int i = 0; i < kInputsPerPair; ++i, weights += outputs) {
      uint8_t least = 128, most = 128;  // Every CPU has instructions for unsigned bytes.
      for (int k = 0; k < outputs; ++k) {
        const uint8_t weight = weights[k] + 128;
        least = std::min(least, weight), most = std::max(most, weight);
      }
      keys[i] = (most - least) * kInputsPerPair + i;
    }
    std::sort(keys, keys + kInputsPerPair);
    for (int i = 0; i < kInputsPerPair; ++i) order[first + i] = keys[i] % kInputsPerPair;
  }
  return order;
}

PairedFilter::PairedFilter(const PackedFilter& filter, int lanes, uint8_t zero_point)
    : steps_(RoundUp(filter.steps(), kStepsPerPair)),
      lows_(RoundUp(steps_ * kStepBytes, kOverreadBytes)),
      highs_(lows_.size()),
      shifts_(lows_.size()),
      column_terms_(filter.panels().size() * kMaxPanelChannels) {
  std::fill_n(highs_.begin(), steps_ * kStepBytes, 255);
  const auto bytes_of = [&](const Panel& panel) -> int {
    return RoundUp(panel.channels, lanes) * kStepBytes;
  };
  Table<uint32_t> terms(column_terms_.size() * kStepBytes);  // Of each byte of a step.
  for (ptrdiff_t step = 0; step < steps_; step += kStepsPerPair) {
    int16_t shifts[2][kMostStepBytes];
    for (int side = 0; side < 2; ++side) {
      Extremes partners;
      for (const auto& placed : filter.panels()) {
        const int bytes = bytes_of(placed.panel);
        partners.Include(placed.panel.weights + (step + 1 - side) * bytes, bytes);
      }
      for (int i = 0; i < kStepBytes; ++i) {
        const auto [least, most] = partners.Of(i);
        const int width = 255 - (most - least),
                  low = std::clamp(zero_point - width / 2, 0, 255 - width);
        const int shift = -128 * side - least - low, input = (step + side) * kStepBytes + i;
        lows_[input] = low, highs_[input] = low + width, shifts_[input] = shift;
        for (int k = i; k < kMostStepBytes; k += kStepBytes) shifts[side][k] = shift;
      }
    }
    for (const auto& placed : filter.panels()) {
      const int bytes = bytes_of(placed.panel);
      const int8_t *first = placed.panel.weights + step * bytes, *second = first + bytes;
      uint32_t* __restrict sums = &terms[placed.first_channel * kStepBytes];
      for (int i = 0; i < bytes; ++i) {
        sums[i] += first[i] * int16_t(second[i] + shifts[0][i]) + second[i] * shifts[1][i];
      }
    }
  }
  for (size_t i = 0; i < terms.size(); ++i) column_terms_[i / kStepBytes] -= terms[i];
}

}  // namespace graphpress
