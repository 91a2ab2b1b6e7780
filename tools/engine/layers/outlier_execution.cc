#include "tools/engine/layers/outlier_execution.h"

#include <cfloat>
#include <cmath>
#include <numeric>

namespace graphpress {
namespace {

constexpr Quantization kNotFinite = {NAN, 0};
// Times the squared error of rounding. Less would be lost among the errors of the other layers.
constexpr double kMostClippingError = 32;
// Samples that a layer mixes share one range, which may cost the usual ones a bit, but no more.
constexpr float kMostWidening = 2;

bool IsFinite(const Quantization& quantization) { return !std::isnan(quantization.scale); }

// What clipping takes off the values, in steps and squared. Separate sums let the loop use vectors.
double SquaredClipping(const float* values, size_t count, float low, float high, float scale) {
  constexpr size_t kSums = 16;
  float sums[kSums] = {};
  const auto squared = [=, factor = 1 / scale](float value) {
    const float steps = (value - std::min(std::max(value, low), high)) * factor;
    return steps * steps;
  };
  for (; count >= kSums; count -= kSums, values += kSums) {
    for (size_t i = 0; i < kSums; ++i) sums[i] += squared(values[i]);
  }
  for (size_t i = 0; i < count; ++i) sums[i] += squared(values[i]);
  return std::accumulate(sums, sums + kSums, 0.0);
}

bool IsClippedBadly(const Kernels& kernels, const Table<float>& values, const Quantization& to) {
  constexpr size_t kChunk = 1024;
  const float low = -to.zero_point * to.scale, high = (255 - to.zero_point) * to.scale;
  double clipping = 0;  // Rounding gives a twelfth for each value.
  for (size_t first = 0; first < values.size(); first += kChunk) {
    const size_t count = std::min(kChunk, values.size() - first);
    const Range range = kernels.find_range(&values[first], count);
    if (range.low >= low && range.high <= high) continue;
    clipping += SquaredClipping(&values[first], count, low, high, to.scale);
  }
  return clipping * 12 > kMostClippingError * values.size();
}

}  // namespace

OutlierExecution::OutlierExecution(const OutlierSettings& settings, const Inputs& inputs,
                                   Tensor& output, int64_t samples, int threads)
    : settings_(settings),
      inputs_(inputs),
      output_(output),
      samples_(samples),
      finds_range_(output.type == DataType::kUint8 && settings.use != CodeUse::kMoves &&
                   !settings.clips),
      execution_(*settings.layer, inputs, samples, finds_range_ ? DataType::kFloat : output.type,
                 threads),
      floats_(finds_range_ ? execution_.output().Size() : 0),
      merged_(inputs.size()) {}

std::set<int64_t> OutlierExecution::ReadersOfOutliers() const {
  std::set<int64_t> readers;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const int64_t parts = inputs_[i]->outliers.parts;
    for (const auto& [part, unused] : inputs_[i]->outliers.by_part) {
      const bool splits = execution_.Splits(i);
      const int64_t end = splits ? DivideUp((part + 1) * samples_, parts) : samples_;
      for (int64_t sample = splits ? part * samples_ / parts : 0; sample < end; ++sample) {
        readers.insert(sample);
      }
      if (!splits) break;
    }
  }
  return readers;
}

void OutlierExecution::Run(const Workers& workers, int64_t sample) {
  char* place = PlaceOf(sample);
  execution_.Select(sample);
  const Quantization from = SetOperands(workers, sample);
  if (output_.type == DataType::kFloat) {
    if (IsFinite(from)) return execution_.Run(place);
    std::fill_n(reinterpret_cast<float*>(place), execution_.output().Size(), NAN);
  } else if (!IsFinite(from)) {
    Record(sample, kNotFinite);
  } else if (finds_range_) {
    ComputeFloats();
    Record(sample, Round(workers, floats_, place));
  } else {
    execution_.Run(place);
    if (!settings_.clips) Record(sample, from);
  }
}

void OutlierExecution::RunIfClipped(const Workers& workers, int64_t sample) {
  if (!finds_range_) return;
  execution_.Select(sample);
  const Quantization usual = Quantization::Read(execution_.input(OutputQuantizationSlot()));
  ComputeFloats();
  if (IsClippedBadly(settings_.kernels, floats_, usual)) {
    Record(sample, Round(workers, floats_, PlaceOf(sample)));
  }
}

std::pair<int64_t, int64_t> OutlierExecution::PartsOf(size_t input, int64_t sample) const {
  const int64_t parts = inputs_[input]->outliers.parts;
  if (!execution_.Splits(input)) return {0, parts};
  return {sample * parts / samples_, DivideUp((sample + 1) * parts, samples_)};
}

Quantization OutlierExecution::SetOperands(const Workers& workers, int64_t sample) {
  const Tensor& first_input = execution_.input(0);
  // A clamp or a curve may bring infinity back, but no sum of weights does.
  const auto spoils = [&](float value) {
    return std::isnan(value) || (std::isinf(value) && settings_.use == CodeUse::kWeighted);
  };
  if (first_input.type == DataType::kFloat &&
      std::any_of(first_input.As<float>(), first_input.As<float>() + first_input.Size(), spoils)) {
    return kNotFinite;
  }
  Quantization own = {1, 0};
  for (size_t i = 0; i < inputs_.size() && IsFinite(own); ++i) {
    if (!HasOutliers(inputs_[i])) continue;
    const size_t slot = i + (settings_.use == CodeUse::kJoins ? inputs_.size() / 2 : 1);
    const bool has_slot = slot < inputs_.size();
    const Quantization usual =
        has_slot ? Quantization::Read(execution_.input(slot)) : inputs_[i]->outliers.usual;
    const auto [first, end] = PartsOf(i, sample);
    own = end - first == 1 ? OfPart(i, first, usual) : Merge(workers, i, usual);
    const bool mixes = end - first > 1 && execution_.input(i).Samples() > 1;
    if (mixes && !(own.scale <= kMostWidening * usual.scale)) RefuseOutliers(*inputs_[i]);
    if (has_slot) execution_.SetQuantization(slot, own);
  }
  return own;
}

Quantization OutlierExecution::OfPart(size_t input, int64_t part, const Quantization& usual) const {
  const auto& by_part = inputs_[input]->outliers.by_part;
  return by_part.count(part) ? by_part.at(part) : usual;
}

Quantization OutlierExecution::Merge(const Workers& workers, size_t input,
                                     const Quantization& usual) {
  const Tensor &all = *inputs_[input], &codes = execution_.input(input);
  const int64_t start = codes.As<uint8_t>() - all.As<uint8_t>();
  const int64_t part_length = all.Size() / all.outliers.parts;
  Table<float> values(codes.Size());
  for (int64_t i = 0, length; i < codes.Size(); i += length) {
    length = std::min(part_length - (start + i) % part_length, codes.Size() - i);
    const Quantization from = OfPart(input, (start + i) / part_length, usual);
    settings_.kernels.rescale({codes.As<uint8_t>() + i, from.zero_point, from.scale}, 0, length,
                              {values.data() + i, ActivationFormat::kFloats, -INFINITY, INFINITY});
  }
  merged_[input] = Buffer(values.size());
  execution_.SetData(input, merged_[input].data());
  return Round(workers, values, merged_[input].data<char>());
}

void OutlierExecution::ComputeFloats() {
  execution_.SetQuantization(OutputQuantizationSlot(), {1, 0});
  execution_.Run(floats_.data());
  const std::vector<float>& caps = settings_.caps.values();
  for (size_t row = 0; caps[0] < FLT_MAX && row < floats_.size(); row += caps.size()) {
    std::transform(caps.begin(), caps.end(), &floats_[row], &floats_[row],
                   [](float cap, float value) { return std::min(value, cap); });
  }
}

Quantization OutlierExecution::Round(const Workers& workers, const Table<float>& values,
                                     char* codes) const {
  const Range range = FindRange(settings_.kernels, workers, values.data(), values.size());
  if (std::isnan(range.high)) return kNotFinite;
  const Quantization to = Quantization::Spanning(range.low, range.high);
  ForEachRange(workers, values.size(), 1, [&](int64_t i, int64_t end, uint8_t*) {
    settings_.kernels.quantize_evenly(values.data() + i, 1 / to.scale, to.zero_point, end - i,
                                      {codes + i, ActivationFormat::kCodes, 0, 255});
  });
  return to;
}

char* OutlierExecution::PlaceOf(int64_t sample) const {
  return output_.As<char>() + sample * (output_.Bytes() / samples_);
}

void OutlierExecution::Record(int64_t sample, const Quantization& own) {
  if (!IsFinite(own)) std::fill_n(PlaceOf(sample), output_.Bytes() / samples_, 0);
  output_.outliers.parts = samples_;
  output_.outliers.usual = inputs_.size() == 1
                               ? inputs_[0]->outliers.usual
                               : Quantization::Read(*inputs_[OutputQuantizationSlot()]);
  output_.outliers.by_part[sample] = own;
}

void RefuseOutliers(const Tensor& codes) {
  if (!HasOutliers(&codes)) return;
  Fail(codes.outliers.cause, ": check the input, or calibrate with samples like it");
}

}  // namespace graphpress
