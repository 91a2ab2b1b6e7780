#include "tools/engine/layers/sample_ranges.h"

#include <cfloat>
#include <cmath>
#include <optional>

#include "tools/engine/layers/ranges.h"
#include "tools/engine/layers/sample_step.h"

namespace graphpress {
namespace {

constexpr Quantization kNotFinite = {NAN, 0};

bool IsFinite(const Quantization& quantization) { return !std::isnan(quantization.scale); }
bool HasOutliers(const Tensor* tensor) { return !tensor->outliers.by_part.empty(); }

struct Settings {
  std::unique_ptr<Layer> layer;
  CodeUse use;
  const Kernels& kernels;
  bool clips;          // The output's range is part of the model, as a FakeQuant's is.
  ChannelValues caps;  // Of an outlier's results. The output's range caps the others'.
  std::optional<InputBounds> bounds;
};

// The slow path of one step.
class OutlierStep {
 public:
  // `samples` is 1 if the layer mixes them.
  OutlierStep(const Settings& settings, const Inputs& inputs, Tensor& output, int64_t samples,
              int threads)
      : settings_(settings),
        inputs_(inputs),
        output_(output),
        samples_(samples),
        finds_range_(output.type == DataType::kUint8 && settings.use != CodeUse::kMoves &&
                     !settings.clips),
        step_(*settings.layer, inputs, samples, finds_range_ ? DataType::kFloat : output.type,
              threads),
        floats_(finds_range_ ? step_.output().Size() : 0),
        finder_(floats_.size()),
        merged_(inputs.size()) {}

  // Whether any of the codes that a sample reads are outliers.
  bool ReadsOutliers(int64_t sample) const {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (!HasOutliers(inputs_[i])) continue;
      const auto [first, end] = PartsOf(i, sample);
      const auto& by_part = inputs_[i]->outliers.by_part;
      if (by_part.lower_bound(first) != by_part.lower_bound(end)) return true;
    }
    return false;
  }

  void Run(const Workers& workers, int64_t sample) {
    const int64_t count = output_.Size() / samples_;
    char* place = output_.As<char>() + sample * count * ElementBytes(output_.type);
    step_.Select(sample);
    const Quantization from = SetOperands(workers, sample);
    if (output_.type == DataType::kFloat) {
      if (IsFinite(from)) return step_.Run(place);
      std::fill_n(reinterpret_cast<float*>(place), count, NAN);
      return;
    }
    Quantization own = kNotFinite;
    if (IsFinite(from) && finds_range_) {
      step_.SetQuantization(settings_.use == CodeUse::kWeighted ? 2 : inputs_.size() - 1, {1, 0});
      step_.Run(floats_.data());
      for (int64_t i = 0; settings_.caps[0] < FLT_MAX && i < count; ++i) {
        floats_[i] = std::min(floats_[i], settings_.caps[i]);
      }
      own = Round(workers, finder_, floats_, place);
    } else if (IsFinite(from)) {
      step_.Run(place);
      if (settings_.clips) return;
      own = from;
    }
    if (!IsFinite(own)) std::fill_n(place, count, 0);
    output_.outliers.parts = samples_;
    output_.outliers.by_part[sample] = own;
  }

 private:
  // Those of an input's parts that a sample reads.
  std::pair<int64_t, int64_t> PartsOf(size_t input, int64_t sample) const {
    const int64_t parts = inputs_[input]->outliers.parts;
    if (!step_.Splits(input)) return {0, parts};
    if (parts % samples_ && samples_ % parts) RefuseOutliers(*inputs_[input]);
    return {sample * parts / samples_, DivideUp((sample + 1) * parts, samples_)};
  }

  // Gives the step each outlier's own quantization. Returns the last, or kNotFinite.
  Quantization SetOperands(const Workers& workers, int64_t sample) {
    const Tensor& first_input = step_.input(0);
    // A clamp or a curve may bring infinity back, but no sum of weights does.
    const auto spoils = [&](float value) {
      return std::isnan(value) || (std::isinf(value) && settings_.use == CodeUse::kWeighted);
    };
    if (first_input.type == DataType::kFloat &&
        std::any_of(first_input.As<float>(), first_input.As<float>() + first_input.Size(),
                    spoils)) {
      return kNotFinite;
    }
    Quantization own = {1, 0};
    for (size_t i = 0; i < inputs_.size() && IsFinite(own); ++i) {
      if (!HasOutliers(inputs_[i])) continue;
      const size_t slot = i + (settings_.use == CodeUse::kJoins ? inputs_.size() / 2 : 1);
      const Quantization usual = Quantization::Read(step_.input(slot));
      const auto [first, end] = PartsOf(i, sample);
      own = end - first == 1 ? OfPart(i, first, usual) : Merge(workers, i, first, end, usual);
      step_.SetQuantization(slot, own);
    }
    return own;
  }

  Quantization OfPart(size_t input, int64_t part, const Quantization& usual) const {
    const auto& by_part = inputs_[input]->outliers.by_part;
    return by_part.count(part) ? by_part.at(part) : usual;
  }

  // A reshape has joined several parts into one sample, which needs one quantization.
  Quantization Merge(const Workers& workers, size_t input, int64_t first, int64_t end,
                     const Quantization& usual) {
    const Tensor& codes = step_.input(input);
    const int64_t length = codes.Size() / (end - first);
    Table<float> values(codes.Size());
    for (int64_t part = first, i = 0; part < end; ++part, i += length) {
      const Quantization from = OfPart(input, part, usual);
      settings_.kernels.rescale({codes.As<uint8_t>() + i, from.zero_point, from.scale}, 0, length,
                                {values.data() + i, true, -INFINITY, INFINITY});
    }
    merged_[input] = Buffer(values.size());
    step_.SetData(input, merged_[input].data());
    RangeFinder finder(values.size());
    return Round(workers, finder, values, merged_[input].data<char>());
  }

  Quantization Round(const Workers& workers, RangeFinder& finder, const Table<float>& values,
                     char* codes) const {
    const Range range = finder.Find(settings_.kernels, workers, values.data());
    if (std::isnan(range.high)) return kNotFinite;
    const Quantization to = Quantization::Spanning(range.low, range.high);
    ForEachRange(workers, values.size(), 1, [&](int64_t i, int64_t end, uint8_t*) {
      settings_.kernels.quantize_evenly(values.data() + i, 1 / to.scale, to.zero_point, end - i,
                                        {codes + i, false, 0, 255});
    });
    return to;
  }

  const Settings& settings_;
  Inputs inputs_;
  Tensor& output_;
  int64_t samples_;
  bool finds_range_;
  SampleStep step_;
  Table<float> floats_;
  RangeFinder finder_;
  std::vector<Buffer> merged_;
};

// Runs a layer's usual step, and then its outliers.
class GuardedStep {
 public:
  GuardedStep(const Settings& settings, const Inputs& inputs, Tensor& output,
              std::function<void(const Workers&)> usual, bool keeps_apart)
      : settings_(settings),
        inputs_(inputs),
        output_(output),
        usual_(std::move(usual)),
        samples_(keeps_apart ? output.Samples() : 1),
        keeps_apart_(keeps_apart),
        floats_(inputs[0]->type == DataType::kFloat && output.type == DataType::kUint8
                    ? inputs[0]->Size()
                    : 0) {}

  void operator()(const Workers& workers) {
    output_.outliers.by_part.clear();
    const bool is_within =
        !floats_ || settings_.bounds->Hold(workers, inputs_[0]->As<float>(), floats_);
    if (is_within && std::none_of(inputs_.begin(), inputs_.end(), HasOutliers)) {
      return usual_(workers);
    }
    inputs_.size() == 1 ? HandOn(workers) : RunOutliers(workers);
  }

 private:
  // For a layer that knows no quantization.
  void HandOn(const Workers& workers) {
    const Tensor& input = *inputs_[0];
    if (settings_.use != CodeUse::kReshapes && samples_ % input.outliers.parts) {
      RefuseOutliers(input);
    }
    usual_(workers);
    output_.outliers = input.outliers;
  }

  void RunOutliers(const Workers& workers) {
    for (const Tensor* input : inputs_) {
      if (!HasOutliers(input)) continue;
      if (!keeps_apart_ && input->Samples() > 1) RefuseOutliers(*input);
      output_.outliers.cause = input->outliers.cause;
    }
    const MemoryLimit limit;
    if (!slow_) {
      slow_ = std::make_shared<OutlierStep>(settings_, inputs_, output_, samples_, workers.threads);
    }
    Table<int64_t> outliers;
    for (int64_t sample = 0, length = floats_ / samples_; sample < samples_; ++sample) {
      const float* values = length ? inputs_[0]->As<float>() + sample * length : nullptr;
      const bool is_outside = values && !settings_.bounds->Hold(workers, values, length);
      if (is_outside && outliers.empty()) {
        output_.outliers.cause = settings_.bounds->Violation(values, length);
      }
      if (is_outside || slow_->ReadsOutliers(sample)) outliers.push_back(sample);
    }
    if (static_cast<int64_t>(outliers.size()) < samples_) usual_(workers);
    for (int64_t sample : outliers) slow_->Run(workers, sample);
  }

  const Settings& settings_;
  Inputs inputs_;
  Tensor& output_;
  std::function<void(const Workers&)> usual_;
  int64_t samples_;
  bool keeps_apart_;
  int64_t floats_;                     // Of the input, if they become codes.
  std::shared_ptr<OutlierStep> slow_;  // Made for the first outlier.
};

class SampleRanges : public Layer {
 public:
  SampleRanges(std::unique_ptr<Layer> layer, CodeUse use, const LayerSource& source)
      : settings_{std::move(layer),
                  use,
                  source.kernels,
                  source.node.BoolOr("clips", false),
                  {source.node, "caps", FLT_MAX},
                  {}} {
    const std::string& op = source.node.op;
    if (op == "Int8Quantize" || op == "Int8Activation" || op == "Int8RowMatMul") {
      settings_.bounds.emplace(source);
    }
  }

  Step Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    // The layer itself takes one quantization for each operand.
    const Tensor stand_in = {DataType::kFloat, {2}};
    Inputs plain = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = inputs[i]->shape;
      if (IsQuantization(inputs, i) && shape.size() == 2 && shape[1] == 2) plain[i] = &stand_in;
    }
    Step step = settings_.layer->Prepare(plain, output, threads);
    if (settings_.bounds) settings_.bounds->Check(inputs[0]->shape);
    settings_.caps.Check(output.shape);
    if (output.Size() == 0) return {};
    const bool keeps_apart = KeepsApart(plain, output);
    if (plain != inputs) {
      step = {BySample(inputs, output, keeps_apart, threads), 0, step.multiply_adds};
    }
    const auto is_codes = [](const Tensor* tensor) { return tensor->type == DataType::kUint8; };
    if (is_codes(&output) || std::any_of(inputs.begin(), inputs.end(), is_codes)) {
      step.run = GuardedStep(settings_, inputs, output, std::move(step.run), keeps_apart);
    }
    return step;
  }

  bool KeepsImagesApart(const Inputs& inputs) const override {
    return settings_.layer->KeepsImagesApart(inputs);
  }
  int64_t WeightBytes() const override { return settings_.layer->WeightBytes(); }

 private:
  bool KeepsApart(const Inputs& inputs, const Tensor& output) const {
    const auto suits = [&](const Tensor* input) {
      return input->Samples() == 1 || input->Samples() == output.Samples();
    };
    return KeepsImagesApart(inputs) && std::all_of(inputs.begin(), inputs.end(), suits);
  }

  std::function<void(const Workers&)> BySample(const Inputs& inputs, Tensor& output,
                                               bool keeps_apart, int threads) const {
    const int64_t samples = keeps_apart ? output.Samples() : 1;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int64_t count = inputs[i]->Samples();
      Require(!IsQuantization(inputs, i) || count == 1 || count == samples, "it cannot take ",
              count, " quantizations for a result of shape ", ToString(output.shape));
    }
    const auto step =
        std::make_shared<SampleStep>(*settings_.layer, inputs, samples, output.type, threads);
    Require(step->output().Size() * samples == output.Size(),
            "it has more quantizations than samples");
    return [step, samples, &output](const Workers&) {
      for (int64_t sample = 0; sample < samples; ++sample) {
        step->Select(sample);
        step->Run(output.As<char>() + sample * step->output().Bytes());
      }
    };
  }

  Settings settings_;
};

}  // namespace

std::unique_ptr<Layer> WithSampleRanges(std::unique_ptr<Layer> layer, CodeUse use,
                                        const LayerSource& source) {
  return std::make_unique<SampleRanges>(std::move(layer), use, source);
}

void RefuseOutliers(const Tensor& codes) {
  if (!HasOutliers(&codes)) return;
  Fail(codes.outliers.cause, ": check the input, or calibrate with samples like it");
}

}  // namespace graphpress
