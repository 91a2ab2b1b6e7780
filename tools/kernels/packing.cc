#include "tools/kernels/packing.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "tools/kernels/int16_limits.h"
#include "tools/kernels/paired_kernels.h"

namespace graphpress {
namespace {

int RowPitch(int rows, int row_length, const Kernels& kernels) {
  const bool is_shallow = kernels.shallow_kernel && kernels.shallow_kernel(rows, row_length);
  return RoundUp(row_length, kernels.direct || is_shallow ? kStepBytes : 2);
}

// Interleaves the weights in groups of kDepth rows. A null row stands for zeros.
template <int kDepth>
void PackPanel(const Table<const int8_t*>& rows, int first, int channels, int width,
               int8_t* packed) {
  static constexpr int8_t kZeros[kMaxPanelChannels] = {};
  for (size_t depth = 0; depth < rows.size(); depth += kDepth, packed += width * kDepth) {
    const int8_t* from[kDepth];
    for (int i = 0; i < kDepth; ++i) from[i] = rows[depth + i] ? rows[depth + i] + first : kZeros;
    int8_t* __restrict to = packed;
    for (int channel = 0; channel < channels; ++channel) {
      for (int i = 0; i < kDepth; ++i) to[kDepth * channel + i] = from[i][channel];
    }
  }
}

// Interleaving four rows works within each quarter of a vector. In this order, the first four bytes
// of all quarters make the first 16 channels, and so on.
constexpr int PlaceInRow(int channel) {
  return channel / 4 % 4 * 16 + channel / 16 * 4 + channel % 4;
}

void PackRows(const Table<const int8_t*>& rows, int first, int channels, int width,
              int8_t* packed) {
  for (const int8_t* row : rows) {
    int8_t line[kMaxPanelChannels] = {};
    if (row) std::memcpy(line, row + first, channels);
    for (int channel = 0; channel < kMaxPanelChannels; channel += 4) {
      std::memcpy(packed + PlaceInRow(channel), line + channel, 4);
    }
    packed += width;
  }
}

// The usual transform times 24, to make it whole. The last point is scaled by only 12, to fit
// int16, and the kernel doubles it.
template <typename Line>
std::array<Line, kWinogradInputs> TransformWeights(const Line& a, const Line& b, const Line& c) {
  return {6 * a, -4 * (a + b + c), -4 * (a - b + c), a + 2 * b + 4 * c, a - 2 * b + 4 * c, 12 * c};
}

// Of the paired steps in each plane of a panel. False if an input plus a weight could pass int16.
bool FindColumnTerms(const int16_t* weights, int steps, int width, uint32_t* __restrict terms) {
  constexpr int kLargestInput = 68 * 255;  // The transform's positive factors add up to 68 at most.
  int16_t largest = 0;
  for (int plane = 0; plane < kWinogradPlanes; ++plane, terms += width) {
    for (int step = 0; step < steps; step += kStepsPerPair, weights += kStepsPerPair * 2 * width) {
      const int16_t *u = weights, *v = weights + 2 * width;
      for (int i = 0; i < 4 * width; ++i) largest = std::max<int16_t>(largest, std::abs(u[i]));
      for (int i = 0; i < width; ++i) terms[i] -= u[2 * i] * v[2 * i] + u[2 * i + 1] * v[2 * i + 1];
    }
  }
  return largest + kLargestInput <= INT16_MAX;
}

}  // namespace

PackedFilter::PackedFilter(const int8_t* weights, int rows, int row_length, int outputs, int groups,
                           const Kernels& kernels, WeightFormat format, const uint8_t* order)
    : format_(format),
      lanes_(kernels.gemm_tile.lanes),
      lane_depth_(kernels.gemm_tile.lane_depth),
      row_pitch_(RowPitch(rows, row_length, kernels)),
      steps_(DivideUp(int64_t{rows} * row_pitch_, kStepBytes)) {
  const int group_outputs = outputs / groups, width = lanes_ * kernels.gemm_tile.vectors;
  const int64_t channel_bytes = RoundUp(steps_, kernels.gemm_tile.steps) * kStepBytes;
  const bool is_by_rows = format == WeightFormat::kInt8Rows;
  const int multiple = is_by_rows ? width : lanes_;
  bytes_ = channel_bytes * RoundUp(group_outputs, multiple) * groups;
  weights_ = Buffer(bytes_);
  int8_t* packed = weights_.data<int8_t>();
  const auto source_row = [&](int64_t depth) {
    const int64_t row = depth / row_pitch_, i = depth % row_pitch_;
    return row < rows && i < row_length ? weights + (row * row_length + i) * outputs : nullptr;
  };
  Table<const int8_t*> sources(RoundUp(int64_t{steps_} * kStepBytes, lane_depth_));
  for (size_t i = 0; i < sources.size(); ++i) {
    sources[i] = source_row(order ? i - i % kInputsPerPair + order[i] : i);
  }
  const auto pack = is_by_rows         ? PackRows
                    : lane_depth_ == 2 ? PackPanel<2>
                    : lane_depth_ == 4 ? PackPanel<4>
                                       : PackPanel<8>;
  for (int group = 0; group < groups; ++group) {
    for (int i = 0; i < group_outputs; i += width) {
      const int first = group * group_outputs + i, channels = std::min(width, group_outputs - i);
      const ptrdiff_t padded = RoundUp(channels, multiple), step_bytes = padded * kStepBytes;
      std::memset(packed, 0, padded * channel_bytes);
      pack(sources, first, channels, padded, packed);
      PlacedPanel& placed =
          panels_.emplace_back(PlacedPanel{{channels, steps_, packed}, group, first});
      if (lane_depth_ == 2) {
        placed.runs = CutIntoRuns(packed, steps_, step_bytes);
        placed.panel.runs = placed.runs.data();
      }
      if (kernels.measure_norms) {
        Panel& panel = placed.panel;
        const std::vector<int8_t> extra =
            SplitLargePairs(packed, steps_, step_bytes, placed.extra_step_ids);
        placed.safe = SafeSquaredNorms(packed, steps_, step_bytes);
        panel.safe = placed.safe.data();
        largest_pair_ = std::max(largest_pair_, LargestPair(packed, steps_ * step_bytes));
        if (!extra.empty()) {
          placed.extra_weights = Buffer(extra.size());
          std::memcpy(placed.extra_weights.data(), extra.data(), extra.size());
          panel.extra_steps = placed.extra_step_ids.size();
          panel.extra_weights = placed.extra_weights.data<int8_t>();
          panel.extra_step_ids = placed.extra_step_ids.data();
        }
      }
      if (kernels.sort_rows && steps_ <= kMostSortedSteps) {
        const uint16_t own = SafeSquaredNormOfRow(packed, steps_, step_bytes);
        safe_squared_norm_ = first ? std::min(safe_squared_norm_, own) : own;
      }
      packed += padded * channel_bytes;
    }
  }
}

std::vector<int16_t> PackedFilter::Unpack(const Panel& panel) const {
  const size_t width = RoundUp(panel.channels, lanes_), step_bytes = width * kStepBytes;
  const size_t depth = RoundUp(int64_t{steps_} * kStepBytes, lane_depth_), together = lane_depth_;
  std::vector<int16_t> weights(depth * width);
  if (format_ == WeightFormat::kInt8Rows) {
    for (size_t input = 0; input < depth; ++input) {
      for (size_t channel = 0; channel < width; channel += 4) {
        std::copy_n(panel.weights + input * kMaxPanelChannels + PlaceInRow(channel), 4,
                    &weights[input * width + channel]);
      }
    }
    return weights;
  }
  const auto add = [&](size_t first, const int8_t* packed) {
    for (size_t i = 0; i < together; ++i) {
      int16_t* row = &weights[(first + i) * width];
      for (size_t channel = 0; channel < width; ++channel)
        row[channel] += packed[channel * together + i];
    }
  };
  for (size_t first = 0; first < depth; first += together)
    add(first, panel.weights + first * width);
  for (int i = 0; i < panel.extra_steps; ++i) {
    add(panel.extra_step_ids[i] * kStepBytes, panel.extra_weights + i * step_bytes);
  }
  return weights;
}

WinogradFilter::WinogradFilter(const PackedFilter& filter, int inputs, const Kernels& kernels)
    : steps_(RoundUp(DivideUp(inputs, 2), kernels.gemm_tile.steps)) {
  const GemmTile& tile = kernels.gemm_tile;
  using Line = int16_t __attribute__((vector_size(16)));
  constexpr int kLine = sizeof(Line) / sizeof(int16_t);
  const PackedFilter::PlacedPanel& last = filter.panels().back();
  const uint64_t outputs = last.first_channel + RoundUp(last.panel.channels, tile.lanes);
  weights_ = Buffer(outputs * kWinogradPlanes * steps_ * kStepBytes);
  bool pairs = kernels.pair_rows;
  if (pairs) column_terms_.resize(outputs * kWinogradPlanes);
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
    for (int step = 0; step < steps_; ++step, to += 2 * width) {
      for (size_t channel = 0; channel < width; channel += kLine) {
        const auto even = transform(2 * step, channel), odd = transform(2 * step + 1, channel);
        for (int i = 0; i < kWinogradPlanes; ++i) {
          const int y = i / kWinogradInputs, x = i % kWinogradInputs;
          if (tile.lane_depth == 2) {
            std::memcpy(to + i * plane + channel, &even[x][y], sizeof(Line));
            std::memcpy(to + i * plane + width + channel, &odd[x][y], sizeof(Line));
            continue;
          }
          int16_t* pairs = to + i * plane + 2 * channel;
          for (int lane = 0; lane < kLine; ++lane) {
            pairs[2 * lane] = even[x][y][lane], pairs[2 * lane + 1] = odd[x][y][lane];
          }
        }
      }
    }
    pairs = pairs && FindColumnTerms(PanelWeights(placed.first_channel), steps_, width,
                                     &column_terms_[placed.first_channel * kWinogradPlanes]);
  }
  if (!pairs) column_terms_.clear();
}

const uint32_t* WinogradFilter::ColumnTerms(int first_channel) const {
  return column_terms_.empty() ? nullptr : &column_terms_[first_channel * kWinogradPlanes];
}

const int16_t* WinogradFilter::PanelWeights(int first_channel) const {
  return weights_.data<int16_t>() + ptrdiff_t{first_channel} * kWinogradPlanes * steps_ * 2;
}

Table<int32_t> PackDepthwise(const int8_t* weights, int rows, int columns, int channels,
                             int taps_per_lane) {
  const size_t groups = DivideUp(columns, taps_per_lane), length = channels + kOverreadBytes;
  const int bits = 32 / taps_per_lane;
  Table<int32_t> packed(rows * groups * length);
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

Table<int32_t> PackNarrowGroups(const int8_t* weights, int taps, int group_size, int channels,
                                const Kernels& kernels) {
  if (!kernels.narrow_groups || (group_size != 4 && group_size != 8 && group_size != 16)) return {};
  const int steps = group_size / kStepBytes;
  const int64_t lanes = (int64_t{channels} + kOverreadBytes) / kStepBytes;
  Table<int32_t> packed(int64_t{taps} * group_size * lanes);
  int8_t* const first = reinterpret_cast<int8_t*>(packed.data());
  int8_t* to = first;
  for (int tap = 0; tap < taps; ++tap, weights += int64_t{group_size} * channels) {
    for (int vector = 0; vector < group_size; ++vector) {
      const int turn = vector / 4, sum = vector % 4;
      for (int64_t lane = 0; lane < lanes; ++lane) {
        const int64_t input = (lane ^ turn) % steps * kStepBytes;
        const int8_t* from = weights + input * channels + (4 * lane + sum) % channels;
        for (int64_t i = 0; i < kStepBytes; ++i) *to++ = from[i * channels];
      }
    }
  }
  const bool may_saturate = kernels.measure_norms && LargestPair(first, to - first) > kLargestPair;
  return may_saturate ? Table<int32_t>() : std::move(packed);
}

}  // namespace graphpress
