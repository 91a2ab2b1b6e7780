// The arithmetic of every kernel, one value at a time. The other paths must match it bit for bit.

#include <algorithm>
#include <cmath>

#include "tools/kernels/kernels.h"

namespace graphpress {
namespace {

constexpr int kLanes = 8;
constexpr int kDepthwiseWidth = 16;

void Store(float value, const Output& output, ptrdiff_t index) {
  value = value < output.high ? value : output.high;  // NaN becomes `high`.
  value = value > output.low ? value : output.low;
  if (output.is_float) {
    static_cast<float*>(output.data)[index] = value;
    return;
  }
  // Floats of this size have no fraction, so the sum rounds to nearest even.
  constexpr float kRounder = 3 << 22;
  static_cast<uint8_t*>(output.data)[index] = static_cast<uint8_t>((value + kRounder) - kRounder);
}

void Finish(int32_t sum, const Epilogue& epilogue, int channel, ptrdiff_t index) {
  float value =
      static_cast<float>(sum + epilogue.initial_sums[channel]) * epilogue.multipliers[channel] +
      epilogue.offsets[channel];
  if (epilogue.residual) value += epilogue.residual[index] * epilogue.residual_multiplier;
  Store(value, epilogue.output, index);
}

void Gemm(const GemmTask& task) {
  const Panel& panel = task.panel;
  for (int row = 0; row < task.row_count; ++row) {
    int32_t sums[kLanes] = {};
    const int8_t* weights = panel.weights;
    for (int step = 0; step < panel.steps; ++step) {
      const uint8_t* input = task.rows[row] + task.step_offsets[panel.step_ids[step]];
      for (int32_t& sum : sums) {
        for (int i = 0; i < kStepBytes; ++i) sum += input[i] * *weights++;
      }
    }
    for (int channel = 0; channel < panel.channels; ++channel) {
      Finish(sums[channel], task.epilogue, channel, row * task.output_stride + channel);
    }
  }
}

void Depthwise(const DepthwiseTask& task) {
  for (int row = 0; row < task.row_count; ++row) {
    for (int i = 0; i < task.row_length; ++i) {
      const int channel = i % task.period;
      const int lane = channel % kDepthwiseWidth;
      const int8_t* weights = task.weights + (channel - lane) * task.taps + lane * 4;
      int32_t sum = 0;
      for (int tap = 0; tap < task.taps; ++tap) {
        sum += task.input[row * task.input_stride + task.tap_offsets[tap] + i] *
               weights[(tap - tap % 4) * kDepthwiseWidth + tap % 4];
      }
      Finish(sum, task.epilogue, channel, row * task.output_stride + i);
    }
  }
}

void MaxPool(const PoolWindow& window, uint8_t* output) {
  for (int channel = 0; channel < window.channels; ++channel) {
    uint8_t largest = 0;
    for (int i = 0; i < window.count; ++i) {
      largest = std::max(largest, window.input[window.offsets[i] + channel]);
    }
    output[channel] = largest;
  }
}

void SumPool(const PoolWindow& window, int32_t initial_sum, float multiplier, float offset,
             const Output& output) {
  for (int channel = 0; channel < window.channels; ++channel) {
    int32_t sum = initial_sum;
    for (int i = 0; i < window.count; ++i) sum += window.input[window.offsets[i] + channel];
    Store(static_cast<float>(sum) * multiplier + offset, output, channel);
  }
}

float Value(const Operand& operand, int i) {
  return static_cast<float>(operand.codes[i] - operand.zero_point) * operand.multiplier;
}

void Rescale(const Operand& a, float offset, int count, const Output& output) {
  for (int i = 0; i < count; ++i) Store(Value(a, i) + offset, output, i);
}

void Add(const Operand& a, const Operand& b, float offset, int count, const Output& output) {
  for (int i = 0; i < count; ++i) Store((Value(a, i) + Value(b, i)) + offset, output, i);
}

void Multiply(const Operand& a, const Operand& b, float offset, int count, const Output& output) {
  for (int i = 0; i < count; ++i) Store(Value(a, i) * Value(b, i) + offset, output, i);
}

void Quantize(const float* input, const float* multipliers, const float* offsets, int count,
              const Output& output) {
  for (int i = 0; i < count; ++i) Store(input[i] * multipliers[i] + offsets[i], output, i);
}

Range FindRange(const float* input, int count) {
  Range range = {0, 0};
  for (int i = 0; i < count; ++i) {
    if (!std::isfinite(input[i])) continue;
    range = {std::min(range.low, input[i]), std::max(range.high, input[i])};
  }
  return range;
}

}  // namespace

const Kernels kReferenceKernels = {
    "reference",
    {1, kLanes, 1, false},
    {kDepthwiseWidth, 4},
    Gemm,
    Depthwise,
    MaxPool,
    SumPool,
    Rescale,
    Add,
    Multiply,
    Quantize,
    FindRange,
};

}  // namespace graphpress
