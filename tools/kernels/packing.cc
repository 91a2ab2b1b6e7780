#include "tools/kernels/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "tools/kernels/int16_limits.h"

namespace graphpress {
namespace {

// Interleaves four rows of weights, of which the null ones are zero.
void PackStep(const std::array<const int8_t*, kStepBytes>& rows, int first, int channels,
              int8_t* step) {
  static constexpr int8_t kZeros[kMaxPanelChannels] = {};
  const auto row = [&](int i) { return rows[i] ? rows[i] + first : kZeros; };
  const int8_t *a = row(0), *b = row(1), *c = row(2), *d = row(3);
  int8_t* __restrict to = step;
  for (int i = 0; i < channels; ++i) {
    to[4 * i] = a[i], to[4 * i + 1] = b[i], to[4 * i + 2] = c[i], to[4 * i + 3] = d[i];
  }
}

// 24 times the usual transform, but for the last point: 12 times, which the kernel makes up for.
template <typename Line>
std::array<Line, kWinogradInputs> TransformWeights(const Line& a, const Line& b, const Line& c) {
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c};
}

}  // namespace

PackedFilter::PackedFilter(const int8_t* weights, int rows, int row_length, int outputs, int groups,
                           const Kernels& kernels)
    : lanes_(kernels.gemm_tile.lanes),
      row_pitch_(RoundUp(row_length, 2)),
      steps_(DivideUp(int64_t{rows} * row_pitch_, kStepBytes)) {
  const int group_outputs = outputs / groups, width = lanes_ * kernels.gemm_tile.vectors;
  const int64_t channel_bytes = RoundUp(steps_, kernels.gemm_tile.steps) * kStepBytes;
  bytes_ = channel_bytes * RoundUp(group_outputs, lanes_) * groups;
  weights_ = Buffer(bytes_);
  int8_t* packed = weights_.data<int8_t>();
  const auto source_row = [&](int64_t depth) {
    const int64_t row = depth / row_pitch_, i = depth % row_pitch_;
    return row < rows && i < row_length ? weights + (row * row_length + i) * outputs : nullptr;
  };
  std::vector<std::array<const int8_t*, kStepBytes>> sources(steps_);
  for (int64_t i = 0; i < int64_t{steps_} * kStepBytes; ++i) {
    sources[i / kStepBytes][i % kStepBytes] = source_row(i);
  }
  for (int group = 0; group < groups; ++group) {
    for (int i = 0; i < group_outputs; i += width) {
      const int first = group * group_outputs + i, channels = std::min(width, group_outputs - i);
      const ptrdiff_t padded = RoundUp(channels, lanes_), step_bytes = padded * kStepBytes;
      std::memset(packed, 0, padded * channel_bytes);
      for (int step = 0; step < steps_; ++step) {
        PackStep(sources[step], first, channels, packed + step * step_bytes);
      }
      PlacedPanel& placed =
          panels_.emplace_back(PlacedPanel{{channels, steps_, packed}, group, first});
      if (kernels.measure_energies) {
        Panel& panel = placed.panel;
        const std::vector<int8_t> extra =
            SplitLargePairs(packed, steps_, step_bytes, placed.extra_step_ids);
        FindSafeEnergies(packed, steps_, step_bytes, panel.safe);
        if (!extra.empty()) {
          placed.extra_weights = Buffer(extra.size());
          std::memcpy(placed.extra_weights.data(), extra.data(), extra.size());
          panel.extra_steps = placed.extra_step_ids.size();
          panel.extra_weights = placed.extra_weights.data<int8_t>();
          panel.extra_step_ids = placed.extra_step_ids.data();
          panel.safe[1] = {};  // Runs undo the zero point of their own weights only.
        }
      }
      packed += padded * channel_bytes;
    }
  }
}

std::vector<int16_t> PackedFilter::Unpack(const Panel& panel) const {
  const size_t width = RoundUp(panel.channels, lanes_), step_bytes = width * kStepBytes;
  std::vector<int16_t> weights(steps_ * step_bytes);
  const auto add = [&](int step, const int8_t* packed) {
    for (size_t i = 0; i < step_bytes; ++i) {
      weights[step * step_bytes + i % kStepBytes * width + i / kStepBytes] += packed[i];
    }
  };
  for (int step = 0; step < steps_; ++step) add(step, panel.weights + step * step_bytes);
  for (int i = 0; i < panel.extra_steps; ++i) {
    add(panel.extra_step_ids[i], panel.extra_weights + i * step_bytes);
  }
  return weights;
}

WinogradFilter::WinogradFilter(const PackedFilter& filter, int inputs, const GemmTile& tile)
    : steps_(DivideUp(inputs, 2)) {
  using Line = int16_t __attribute__((vector_size(16)));
  constexpr int kLine = sizeof(Line) / sizeof(int16_t);
  const PackedFilter::PlacedPanel& last = filter.panels().back();
  const size_t outputs = last.first_channel + RoundUp(last.panel.channels, tile.lanes);
  weights_ = Buffer(outputs * kWinogradPlanes * steps_ * kStepBytes);
  for (const PackedFilter::PlacedPanel& placed : filter.panels()) {
    const size_t width = RoundUp(placed.panel.channels, tile.lanes), plane = steps_ * width * 2;
    const std::vector<int16_t> plain = filter.Unpack(placed.panel);
    const auto transform = [&](int input, size_t channel) {
      std::array<Line, kWinogradInputs> across[3];
      for (size_t y = 0; y < 3; ++y) {
        Line taps[3] = {};
        for (int x = 0; x < 3 && input < inputs; ++x) {
          std::memcpy(&taps[x],
                      &plain[(y * filter.row_pitch() + x * inputs + input) * width + channel],
                      sizeof(Line));
        }
        across[y] = TransformWeights(taps[0], taps[1], taps[2]);
      }
      std::array<std::array<Line, kWinogradInputs>, kWinogradInputs> by_column;
      for (int x = 0; x < kWinogradInputs; ++x) {
        by_column[x] = TransformWeights(across[0][x], across[1][x], across[2][x]);
      }
      return by_column;
    };
    int16_t* to = const_cast<int16_t*>(PanelWeights(placed.first_channel));
    for (int step = 0; step < steps_; ++step) {
      for (size_t channel = 0; channel < width; channel += kLine, to += 2 * kLine) {
        const auto even = transform(2 * step, channel), odd = transform(2 * step + 1, channel);
        for (int i = 0; i < kWinogradPlanes; ++i) {
          const int y = i / kWinogradInputs, x = i % kWinogradInputs;
          for (int lane = 0; lane < kLine; ++lane) {
            to[i * plane + 2 * lane] = even[x][y][lane];
            to[i * plane + 2 * lane + 1] = odd[x][y][lane];
          }
        }
      }
    }
  }
}

const int16_t* WinogradFilter::PanelWeights(int first_channel) const {
  return weights_.data<int16_t>() + ptrdiff_t{first_channel} * kWinogradPlanes * steps_ * 2;
}

std::vector<int32_t> PackDepthwise(const int8_t* weights, int rows, int columns, int channels,
                                   int taps_per_lane) {
  const size_t groups = DivideUp(columns, taps_per_lane), length = channels + kOverreadBytes;
  const int bits = 32 / taps_per_lane;
  std::vector<int32_t> packed(rows * groups * length);
  for (int y = 0; y < rows; ++y) {
    for (int x = 0; x < columns; ++x, weights += channels) {
      int32_t* lanes = &packed[(y * groups + x / taps_per_lane) * length];
      for (size_t i = 0; i < length; ++i) {
        const uint32_t weight = weights[i % channels] & ((1 << bits) - 1);
        lanes[i] |= weight << x % taps_per_lane * bits;
      }
    }
  }
  return packed;
}

}  // namespace graphpress
