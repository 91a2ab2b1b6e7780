// The arithmetic of every kernel, one value at a time. The other paths must match it bit for bit.

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tools/kernels/groups.h"
#include "tools/kernels/kernels.h"
#include "tools/kernels/simd/attention.h"
#include "tools/kernels/simd/floats.h"

namespace graphpress {
namespace {

constexpr int kLanes = 8;
using Four = float __attribute__((vector_size(16)));

void Store(float value, const Output& output, ptrdiff_t index) {
  const bool is_nan = std::isnan(value);
  value = value < output.high ? value : output.high;
  value = value > output.low ? value : output.low;
  if (output.format == ActivationFormat::kFloats) {
    static_cast<float*>(output.data)[index] = is_nan ? NAN : value;
    return;
  }
  // Floats of this size have no fraction, so the sum rounds to nearest even.
  constexpr float kRounder = 3 << 22;
  static_cast<uint8_t*>(output.data)[index] = static_cast<uint8_t>((value + kRounder) - kRounder);
}

float Scaled(float value, float factor, float addend, Curve curve) {
  return IsFast(curve) ? Fused(value, factor, addend) : value * factor + addend;
}

float Activated(float value, const Nonlinearity& nonlinearity, int channel) {
  value = WithCurve(nonlinearity.curve, [&](auto curve) {
    return CurveAt<decltype(curve)::kValue>(value, nonlinearity.slopes[channel]);
  });
  return Scaled(value, nonlinearity.gains[channel], nonlinearity.zero_point, nonlinearity.curve);
}

void Finish(int32_t sum, const Epilogue& epilogue, int channel, ptrdiff_t index,
            float row_scale = 1) {
  float value =
      Scaled(static_cast<float>(sum + epilogue.initial_sums[channel]) * row_scale,
             epilogue.multipliers[channel], epilogue.offsets[channel], epilogue.nonlinearity.curve);
  if (epilogue.residual) value += epilogue.residual[index] * epilogue.residual_multiplier;
  Store(epilogue.nonlinearity.gains ? Activated(value, epilogue.nonlinearity, channel) : value,
        epilogue.output, index);
}

void Sum(const uint8_t* input, const int8_t* weights, int steps, int32_t* sums) {
  for (int step = 0; step < steps; ++step, input += kStepBytes) {
    for (int lane = 0; lane < kLanes; ++lane) {
      for (int i = 0; i < kStepBytes; ++i) sums[lane] += input[i] * *weights++;
    }
  }
}

void Gemm(const GemmTask& task) {
  const Panel& panel = task.panel;
  for (int row = 0; row < task.input.count; ++row) {
    int32_t sums[kLanes] = {};
    Sum(task.input.data + row * task.input.stride, panel.weights, panel.steps, sums);
    for (int channel = 0; channel < panel.channels; ++channel) {
      Finish(sums[channel], task.epilogue, channel, row * task.output_stride + channel,
             task.row_scales ? task.row_scales[row] : 1);
    }
  }
}

void Depthwise(const DepthwiseTask& task) {
  const ptrdiff_t groups = (task.filter_columns + 3) / 4, length = task.channels + kOverreadBytes;
  for (int row = 0; row < task.row_count; ++row) {
    for (int i = 0; i < task.row_length; ++i) {
      const int channel = i % task.channels;
      int32_t sum = 0;
      for (int y = 0; y < task.filter_rows; ++y) {
        const uint8_t* line =
            task.input + (row * task.row_stride + y * task.row_dilation) * task.input_pitch;
        for (int x = 0; x < task.filter_columns; ++x) {
          const int32_t lane = task.weights[(y * groups + x / 4) * length + channel];
          sum += line[i + i / task.channels * task.pixel_gap + task.column_offsets[x]] *
                 static_cast<int8_t>(lane >> x % 4 * 8);
        }
      }
      Finish(sum, task.epilogue, channel, row * task.output_stride + i);
    }
  }
}

void MaxPool(const PoolWindow& window, uint8_t* output) {
  for (int pixel = 0; pixel < window.pixels; ++pixel) {
    const uint8_t* input = window.input + pixel * window.step;
    for (int channel = 0; channel < window.channels; ++channel) {
      uint8_t largest = 0;
      for (int i = 0; i < window.count; ++i) {
        largest = std::max(largest, input[window.offsets[i] + channel]);
      }
      *output++ = largest;
    }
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

void MultiplyRows(const Operand& a, const float* factors, float offset, int count, int rows,
                  const Output& output) {
  for (int i = 0; i < count * rows; ++i)
    Store(Value(a, i) * factors[i % count] + offset, output, i);
}

void Quantize(const float* input, const float* multipliers, const float* offsets, int count,
              const Output& output) {
  for (int i = 0; i < count; ++i) Store(input[i] * multipliers[i] + offsets[i], output, i);
}

void QuantizeEvenly(const float* input, float multiplier, float offset, int count,
                    const Output& output) {
  for (int i = 0; i < count; ++i) Store(input[i] * multiplier + offset, output, i);
}

void Activate(const ActivationTask& task) {
  const Curve curve = task.nonlinearity.curve;
  for (int index = 0; index < task.count * task.rows; ++index) {
    const int i = index % task.count;
    float value = task.input_format == ActivationFormat::kFloats
                      ? static_cast<const float*>(task.input)[index]
                      : static_cast<const uint8_t*>(task.input)[index];
    value = Scaled(value, task.multipliers[i], task.offsets[i], curve);
    Store(curve == Curve::kNone ? value : Activated(value, task.nonlinearity, i), task.output,
          index);
  }
}

Range FindRange(const float* input, int count) {
  Range range = {0, 0};
  for (int i = 0; i < count; ++i) {
    if (!std::isfinite(input[i])) return {0, NAN};
    range = {std::min(range.low, input[i]), std::max(range.high, input[i])};
  }
  return range;
}

int CountCodesOutside(const uint8_t* codes, uint8_t low, uint8_t high, int count) {
  return std::count_if(codes, codes + count,
                       [=](uint8_t code) { return code < low || code > high; });
}

bool AllWithin(const float* input, const float* lows, const float* highs, int count) {
  for (int i = 0; i < count; ++i) {
    if (!(input[i] >= lows[i] && input[i] <= highs[i])) return false;
  }
  return true;
}

bool QuantizeAndCheck(const CheckedQuantizeTask& task) {
  Quantize(task.input, task.multipliers, task.offsets, task.count, task.output);
  return AllWithin(task.input, task.lows, task.highs, task.count);
}

void QuantizeRows(const RowQuantizeTask& task) {
  const int zero_point = task.zero_point;
  for (ptrdiff_t row = 0; row < task.rows; ++row) {
    uint8_t* codes = task.codes + row * task.stride;
    const float* input = task.input + row * task.length;
    for (int i = 0; i < task.length; ++i)
      task.scratch[i] = input[i] * (task.gate ? task.gate[row * task.gate_stride + i] : 1);
    Quantize(task.scratch, task.multipliers, task.offsets, task.length,
             {task.scratch, ActivationFormat::kFloats, -INFINITY, INFINITY});
    const Range range = FindRange(task.scratch, task.length);
    if (std::isnan(range.high)) {
      std::fill_n(codes, task.length, zero_point);
      task.scales[row] = NAN;
      continue;
    }
    const float scale = std::max({zero_point < 255 ? range.high / (255 - zero_point) : 0,
                                  zero_point > 0 ? -range.low / zero_point : 0, task.least_scale});
    QuantizeEvenly(task.scratch, 1 / scale, zero_point, task.length,
                   {codes, ActivationFormat::kCodes, 0, 255});
    task.scales[row] = scale;
  }
}

void RoundGroups(const GroupRoundingTask& task) {
  RoundedGroup* group = task.groups;
  for (int first = 0; first < task.length; first += kGroupInputs, group += task.group_stride) {
    float values[kGroupInputs] = {};
    for (int i = first; i < std::min(first + kGroupInputs, task.length); ++i) {
      values[i - first] = task.input[i] * task.multipliers[i] + task.offsets[i];
    }
    RotateGroup(values);
    const Range range = FindRange(values, kGroupInputs);
    *group = {{}, NAN, 0};
    if (std::isnan(range.high)) continue;
    group->scale = std::max(std::max(range.high, -range.low) / 127, kLeastGroupScale);
    for (int i = 0; i < kGroupInputs; ++i) {
      group->codes[i] = std::nearbyint(values[i] * (1 / group->scale));
    }
  }
}

void MultiplyGroups(const GroupProductTask& task) {
  const ptrdiff_t channels = ptrdiff_t{task.panels} * kBlockChannels;
  std::fill_n(task.totals, task.rows * channels, 0.f);
  for (ptrdiff_t channel = 0; channel < channels; ++channel) {
    for (ptrdiff_t group = 0; group < task.groups; ++group) {
      const ptrdiff_t block = channel / kBlockChannels * task.groups + group;
      int8_t weights[kGroupInputs];
      ReadGroupCodes(task.blocks + block * task.weight_bits * kBlockBytesPerBit, task.weight_bits,
                     channel % kBlockChannels, weights);
      const float scale =
          FromBfloat16(task.scales[block * kBlockChannels + channel % kBlockChannels]);
      for (int row = 0; row < task.rows; ++row) {
        const RoundedGroup& input = task.input[group * task.rows + row];
        const int32_t sum = std::inner_product(weights, weights + kGroupInputs, input.codes, 0);
        task.totals[row * channels + channel] += static_cast<float>(sum) * (scale * input.scale);
      }
    }
  }
}

int64_t RunAtPeak(int rounds) {
  constexpr int kSteps = 64;
  static const uint8_t kInput[kSteps * kStepBytes] = {};
  static const int8_t kWeights[kSteps * kStepBytes * kLanes] = {};
  int32_t sums[kLanes] = {};
  for (int round = 0; round < rounds; ++round) {
    const uint8_t* input = kInput;
    const int8_t* weights = kWeights;
    asm volatile("" : "+r"(input), "+r"(weights) : "r"(sums) : "memory");  // Prevents folding.
    Sum(input, weights, kSteps, sums);
  }
  return int64_t{rounds} * sizeof kWeights;
}

}  // namespace

const Kernels kReferenceKernels = {
    "reference",
    {1, kLanes, 1, 1},
    4,
    0,
    {1, 0},
    Gemm,
    nullptr,
    nullptr,
    nullptr,
    nullptr,
    Depthwise,
    MaxPool,
    SumPool,
    Rescale,
    Add,
    Multiply,
    MultiplyRows,
    Quantize,
    QuantizeEvenly,
    QuantizeRows,
    Activate,
    FindRange,
    AllWithin,
    QuantizeAndCheck,
    CountCodesOutside,
    RunAtPeak,
    SimdFloats<Four>::Table(FloatDepthwise<Four>::Run),
    kAttentionKernels<Four, FloatLanes<Four, true>>,
    {RoundGroups, MultiplyGroups},
};

}  // namespace graphpress
