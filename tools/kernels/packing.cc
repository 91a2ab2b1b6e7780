#include "tools/kernels/packing.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "tools/kernels/int16_runs.h"

namespace graphpress {

PackedPanel::PackedPanel(const WeightMatrix& matrix, const GemmTile& tile)
    : channels_(matrix.channels) {
  const int steps_per_span = matrix.StepsPerSpan();
  Steps steps(matrix.spans * steps_per_span, RoundUp(matrix.channels, tile.lanes) * kStepBytes);
  for (int span = 0; span < matrix.spans; ++span) {
    for (int i = 0; i < matrix.span_bytes; ++i) {
      const int8_t* row = matrix.data + (span * matrix.span_bytes + i) * matrix.row_stride;
      int8_t* step = steps[span * steps_per_span + i / kStepBytes] + i % kStepBytes;
      for (int channel = 0; channel < channels_; ++channel) {
        step[channel * kStepBytes] = row[channel];
      }
    }
  }
  if (tile.sums_in_int16) {
    run_lengths_ = ArrangeInInt16Runs(steps);
    lone_steps_ = std::count(run_lengths_.begin(), run_lengths_.end(), 1);
  }
  weights_ = Buffer(steps.weights.size());
  std::copy(steps.weights.begin(), steps.weights.end(), weights_.data<int8_t>());
  step_ids_ = std::move(steps.ids);
}

Panel PackedPanel::View() const {
  return {
      channels_,   static_cast<int>(step_ids_.size()), weights_.data<int8_t>(), step_ids_.data(),
      lone_steps_, run_lengths_.data() + lone_steps_};
}

PackedDepthwise::PackedDepthwise(const int8_t* weights, int filter_taps, int channels,
                                 const DepthwiseTile& tile)
    : taps(RoundUp(filter_taps, tile.taps_per_lane)),
      period(std::lcm(channels, tile.width)),
      data(size_t{4} * period * (taps / tile.taps_per_lane)) {
  int8_t* packed = data.data<int8_t>();
  const int weight_bytes = 4 / tile.taps_per_lane;
  const int lanes = tile.width / 4;
  for (int block = 0; block < period; block += tile.width) {
    for (int first_tap = 0; first_tap < taps; first_tap += tile.taps_per_lane) {
      for (int i = 0; i < tile.width; ++i) {
        // Interleaving works within 16 bytes, so each of the four vectors of sums holds four
        // outputs of every sixteen.
        const int vector = i / lanes, lane = i % lanes;
        const int channel = (block + lane / 4 * 16 + vector * 4 + lane % 4) % channels;
        for (int tap = first_tap; tap < first_tap + tile.taps_per_lane; ++tap) {
          const int16_t weight = tap < filter_taps ? weights[tap * channels + channel] : 0;
          std::memcpy(packed, &weight, weight_bytes);  // Little-endian: the low byte is the int8.
          packed += weight_bytes;
        }
      }
    }
  }
}

}  // namespace graphpress
