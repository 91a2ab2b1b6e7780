#include "tools/engine/layers/weighted.h"

#include <cmath>
#include <limits>
#include <utility>

namespace graphpress {

std::vector<float> PerChannel(const Tensor& tensor, int channels, const char* name) {
  CheckType(tensor, DataType::kFloat, name);
  Require(tensor.shape == Shape{channels}, name, " must have shape [", channels, "], not ",
          tensor.shape);
  std::vector<float> values = CopyValues<float>(tensor);
  for (float value : values) Require(std::isfinite(value), name, " holds ", value);
  return values;
}

const Tensor& CheckFilter(const LayerSource& source, size_t rank, DataType type) {
  const Tensor& filter = *source.constants[0];
  CheckType(filter, type, "the filter");
  Require(filter.shape.size() == rank && filter.Size() > 0, "the filter must have ", rank,
          " positive sizes, not ", filter.shape);
  return filter;
}

ChannelConstants::ChannelConstants(const LayerSource& source, int channels)
    : format(source.node, Activations::kAll),
      scales_rows(source.node.op == "Int8RowMatMul"),
      code_offset(source.kernels.code_offset),
      scales(PerChannel(*source.constants[1], channels, "filter_scales")),
      bias(PerChannel(*source.constants[2], channels, "bias")) {
  format.slopes().Check({channels});
  format.gains().Check({channels});
  const Tensor& filter = *source.constants[0];
  std::vector<int64_t> sums(channels), magnitudes(channels);
  // Adding up in int16 for as long as that is safe is several times as fast.
  constexpr int kRowsPerWord = 32767 / 128;
  std::vector<int16_t> words(size_t{2} * channels);
  const int8_t *row = filter.As<int8_t>(), *end = row + filter.Size();
  while (row != end) {
    int16_t* __restrict some_sums = words.data();
    int16_t* __restrict some_magnitudes = some_sums + channels;
    for (int i = 0; i < kRowsPerWord && row != end; ++i, row += channels) {
      for (int channel = 0; channel < channels; ++channel) {
        some_sums[channel] += row[channel];
        some_magnitudes[channel] += std::abs(row[channel]);
      }
    }
    for (int channel = 0; channel < channels; ++channel) {
      sums[channel] += std::exchange(some_sums[channel], 0);
      magnitudes[channel] += std::exchange(some_magnitudes[channel], 0);
    }
  }
  for (int channel = 0; channel < channels; ++channel) {
    largest_sum = std::max(largest_sum, (magnitudes[channel] + std::abs(sums[channel])) / 2 * 255);
    Require(magnitudes[channel] * 255 <= std::numeric_limits<int32_t>::max(),
            "a channel's sum could pass int32: give its weights a larger scale");
  }
  weight_sums.assign(sums.begin(), sums.end());
}

EpilogueCache::EpilogueCache(const ChannelConstants& constants, const Inputs& inputs,
                             const Tensor& output)
    : constants_(constants),
      inputs_(inputs),
      output_tensor_(output),
      initial_sums_(constants.scales.size() + kMostJoinedOutputs + kOverreadBytes),
      multipliers_(initial_sums_.size()),
      offsets_(initial_sums_.size()) {
  if (constants.scales_rows || constants.format.curve() != Curve::kNone) {
    slopes_ = gains_ = offsets_;
  }
  std::vector<Role> roles = {constants.scales_rows ? Role::kFloats : Role::kCodes,
                             Role::kQuantization, Role::kQuantization};
  if (inputs.size() > kResidual) {
    roles.insert(roles.end(), {Role::kCodes, Role::kQuantization});
    Require(inputs[kResidual]->shape == output.shape, "the residual has shape ",
            inputs[kResidual]->shape, ", but the output ", output.shape);
  }
  CheckInputs(inputs, roles);
}

bool EpilogueCache::has_residual() const { return inputs_.size() > kResidual; }

bool EpilogueCache::MayTakeAddends() const {
  return constants_.scales_rows && output_tensor_.type == DataType::kFloat && !has_residual() &&
         !constants_.format.HasActivation();
}

Epilogue EpilogueCache::Current() {
  const Quantization input = Quantization::Read(*inputs_[kInputQuantization]);
  const Quantization output = Quantization::Read(*inputs_[kOutputQuantization]);
  const Quantization residual =
      has_residual() ? Quantization::Read(*inputs_[kResidualQuantization]) : Quantization();
  // Nonlinear activations run on real values, before requantization.
  const bool is_nonlinear = !gains_.empty();
  const Quantization to = is_nonlinear ? Quantization{1, 0} : output;
  const float residual_multiplier = residual.scale / to.scale;
  if (!(input == input_ && output == output_ && residual == residual_)) {
    input_ = input, output_ = output, residual_ = residual;
    const float offset = to.zero_point - residual.zero_point * residual_multiplier;
    const size_t channels = constants_.scales.size();
    fits_int32_ = fits_int16_ = true;
    is_unscaled_ = !output.zero_point;
    for (size_t i = 0, channel = 0; i < offsets_.size(); ++i) {
      initial_sums_[i] =
          (constants_.code_offset - input.zero_point) * constants_.weight_sums[channel];
      multipliers_[i] = input.scale * constants_.scales[channel] / to.scale;
      offsets_[i] = constants_.bias[channel] / to.scale + offset;
      // A zero point can at most double the largest sum.
      const float largest = 2.0f * constants_.largest_sum * std::abs(multipliers_[i]) +
                            std::abs(offsets_[i]) + 255 * residual_multiplier;
      fits_int32_ &= largest < 0x1p30f;
      fits_int16_ &= largest < 32000;
      if (is_nonlinear) {
        slopes_[i] = constants_.format.slopes()[channel];
        gains_[i] = constants_.format.gains()[channel] / output.scale;
        is_unscaled_ &= gains_[i] == 1;
        // No curve passes this bound.
        fits_int32_ &= (largest + 1) * (1 + std::abs(slopes_[i])) * std::abs(gains_[i]) < 0x1p30f;
      }
      if (++channel == channels) channel = 0;
    }
  }
  const Output results = constants_.format.For(output_tensor_, output);
  const auto code = [&](float bound) {
    return static_cast<uint8_t>(
        results.format == ActivationFormat::kFloats ? 0 : std::nearbyint(bound));
  };
  return {initial_sums_.data(),
          multipliers_.data(),
          offsets_.data(),
          has_residual() ? inputs_[kResidual]->As<uint8_t>() : nullptr,
          residual_multiplier,
          results,
          fits_int32_,
          fits_int16_,
          code(results.low),
          code(results.high),
          {constants_.format.curve(), slopes_.data(), is_nonlinear ? gains_.data() : nullptr,
           static_cast<float>(output.zero_point), is_unscaled_},
          addends_ ? addends_->As<float>() : nullptr};
}

}  // namespace graphpress
