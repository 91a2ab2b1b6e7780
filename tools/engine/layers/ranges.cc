#include "tools/engine/layers/ranges.h"

#include <atomic>
#include <cfloat>
#include <cmath>
#include <mutex>

namespace graphpress {
namespace {

constexpr int64_t kMostCountedCodes = 1 << 15;  // Of a sample.
// Clipping that matters shows in any part of a larger sample, so only these are counted.
constexpr int kCountedParts = 64, kPartCodes = 64;

}  // namespace

Range FindRange(const Kernels& kernels, const Workers& workers, const float* values,
                int64_t count) {
  std::atomic<float> low = 0, high = 0;
  ForEachRange(workers, count, 1, [&](int64_t i, int64_t end, uint8_t*) {
    const Range part = kernels.find_range(values + i, end - i);
    for (float seen = low; part.low < seen && !low.compare_exchange_weak(seen, part.low);) {
    }
    // NaN replaces any number, and no number replaces it.
    for (float seen = high; (part.high > seen || std::isnan(part.high)) &&
                            !high.compare_exchange_weak(seen, part.high);) {
    }
  });
  return {low, high};
}

InputBounds::InputBounds(const LayerSource& source)
    : kernels_(source.kernels),
      input_name_(source.node.inputs.empty() ? "" : source.node.inputs[0]),
      lows_(source.node, "input_lows", -FLT_MAX),
      highs_(source.node, "input_highs", FLT_MAX) {
  const int64_t channels = std::max(lows_.size(), highs_.size());
  // Enough to repay a call, and few enough to stay in the first-level cache.
  repeated_lows_.resize(RoundUp(768, channels % 8 && channels < 256 ? 8 * channels : channels));
  repeated_highs_.resize(repeated_lows_.size());
  for (size_t i = 0; i < repeated_lows_.size(); ++i) {
    repeated_lows_[i] = lows_[i], repeated_highs_[i] = highs_[i];
  }
}

void InputBounds::Check(const Shape& shape) const {
  lows_.Check(shape);
  highs_.Check(shape);
}

bool InputBounds::Hold(const Workers& workers, const float* values, int64_t count) const {
  const int64_t chunk = repeated_lows_.size();
  std::atomic<bool> hold = true;
  ForEachRange(workers, DivideUp(count, chunk), chunk, [&](int64_t first, int64_t end, uint8_t*) {
    for (int64_t i = first * chunk; i < end * chunk; i += chunk) {
      if (!kernels_.all_within(values + i, repeated_lows_.data(), repeated_highs_.data(),
                               std::min(chunk, count - i))) {
        return hold.store(false, std::memory_order_relaxed);
      }
    }
  });
  return hold;
}

std::string InputBounds::Violation(const float* values, int64_t count) const {
  const int64_t chunk = repeated_lows_.size();
  int64_t i = 0;
  while (i + chunk < count &&
         kernels_.all_within(values + i, repeated_lows_.data(), repeated_highs_.data(), chunk))
    i += chunk;
  while (i + 1 < count && values[i] >= lows_[i] && values[i] <= highs_[i]) ++i;
  if (!std::isfinite(values[i])) return OneLine("'", input_name_, "' holds NaN or infinity");
  return OneLine("'", input_name_, "' holds ", values[i], ", outside the range ", lows_[i], " to ",
                 highs_[i], " that it was calibrated for");
}

UsualCodes::UsualCodes(const LayerSource& source)
    : kernels_(source.kernels), unusual_share_(source.node.FloatOr("unusual_share", 0)) {
  const Shape codes = source.node.Has("usual_codes") ? source.node.Ints("usual_codes") : Shape();
  if (codes.empty()) return;
  Require(codes.size() == 2 && 0 <= codes[0] && codes[0] <= codes[1] && codes[1] <= 255,
          "usual_codes must be a low and a high code, not ", codes);
  low_ = codes[0], high_ = codes[1];
}

int UsualCodes::CountOthers(const uint8_t* codes, int64_t first, int64_t end,
                            int64_t sample_length) const {
  if (sample_length <= kMostCountedCodes)
    return kernels_.count_codes_outside(codes, low_, high_, end - first);
  // Steps of the golden ratio spread the parts evenly, whatever the sizes of rows and channels.
  constexpr uint32_t kGoldenStep = 0x9e3779b9;
  uint8_t parts[kCountedParts * kPartCodes], *next = parts;
  for (uint32_t i = 1; i <= kCountedParts; ++i) {
    const int64_t part = uint64_t{i * kGoldenStep} * (sample_length / kPartCodes) >> 32;
    const int64_t from = std::max(part * kPartCodes, first);
    const int64_t count = std::min((part + 1) * kPartCodes, end) - from;
    if (count == kPartCodes) {  // A constant size needs no call.
      std::memcpy(next, codes + (from - first), kPartCodes), next += kPartCodes;
    } else if (count > 0) {
      next = std::copy_n(codes + (from - first), count, next);
    }
  }
  return kernels_.count_codes_outside(parts, low_, high_, next - parts);
}

bool UsualCodes::AreTooMany(int others, int64_t sample_length) const {
  const bool counts_all = sample_length <= kMostCountedCodes;
  return others > unusual_share_ * (counts_all ? sample_length : kCountedParts * kPartCodes);
}

std::vector<int64_t> UsualCodes::FindUnusual(const Workers& workers, const Tensor& codes) const {
  const int64_t samples = codes.Samples(), length = codes.Size() / samples;
  std::vector<int64_t> unusual;
  std::mutex mutex;
  // Short samples are counted together, and only a group with too many is halved.
  const auto search = [&](const auto& self, int64_t first, int64_t end) -> void {
    const uint8_t* group = codes.As<uint8_t>() + first * length;
    if (!AreTooMany(CountOthers(group, 0, (end - first) * length, length), length)) return;
    if (const int64_t middle = (first + end) / 2; middle > first) {
      self(self, first, middle), self(self, middle, end);
    } else {
      const std::lock_guard lock(mutex);
      unusual.push_back(first);
    }
  };
  constexpr int64_t kGroupCodes = 2048;
  constexpr int64_t kCodesPerElement = 4;  // So light a scan needs more to repay a thread.
  const int64_t group = DivideUp(kGroupCodes, length),
                counted = std::min(length, kMostCountedCodes);
  ForEachRange(workers, samples, counted / kCodesPerElement, [&](int64_t i, int64_t end, uint8_t*) {
    for (; i < end; i += group) search(search, i, std::min(i + group, end));
  });
  return unusual;
}

}  // namespace graphpress
