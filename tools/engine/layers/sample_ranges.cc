#include "tools/engine/layers/sample_ranges.h"

#include <cfloat>

#include "tools/engine/layers/outlier_execution.h"

namespace graphpress {
namespace {

// Runs a layer's usual execution, and then its outliers.
class GuardedExecution {
 public:
  GuardedExecution(const OutlierSettings& settings, const Inputs& inputs, Tensor& output,
                   const Execution& usual, bool keeps_apart)
      : settings_(settings),
        inputs_(inputs),
        output_(output),
        usual_(usual.run),
        usual_and_check_(usual.run_and_check),
        samples_(keeps_apart ? output.Samples() : 1),
        floats_(inputs[0]->type == DataType::kFloat && output.type == DataType::kUint8
                    ? inputs[0]->Size()
                    : 0),
        watches_(keeps_apart && output.type == DataType::kUint8 && inputs.size() > 1 &&
                 !settings.usual_codes.AreAll()) {}

  void operator()(const Workers& workers) {
    output_.outliers.by_part.clear();
    if (!RunIfUsual(workers)) MayHandOn() ? HandOn(workers) : RunOutliers(workers);
    if (watches_ && output_.may_hold_outliers) RedoClippedSamples(workers);
  }

 private:
  bool RunIfUsual(const Workers& workers) {
    if (std::any_of(inputs_.begin(), inputs_.end(), HasOutliers)) return false;
    if (floats_ && usual_and_check_) return usual_and_check_(workers);
    if (floats_ && !settings_.bounds->Hold(workers, inputs_[0]->As<float>(), floats_)) return false;
    usual_(workers);
    return true;
  }

  OutlierExecution& Slow(const Workers& workers) {
    if (!slow_) {
      slow_ = std::make_shared<OutlierExecution>(settings_, inputs_, output_, samples_,
                                                 workers.threads);
    }
    return *slow_;
  }

  void RedoClippedSamples(const Workers& workers) {
    for (const int64_t sample : settings_.usual_codes.FindUnusual(workers, output_)) {
      const MemoryLimit limit;
      if (!output_.outliers.by_part.count(sample)) Slow(workers).RunIfClipped(workers, sample);
    }
  }

  // Whether the layer knows no quantization, and leaves each part whole and in its place.
  bool MayHandOn() const {
    return inputs_.size() == 1 &&
           (settings_.use == CodeUse::kReshapes || samples_ % inputs_[0]->outliers.parts == 0);
  }

  void HandOn(const Workers& workers) {
    usual_(workers);
    output_.outliers = inputs_[0]->outliers;
  }

  void RunOutliers(const Workers& workers) {
    for (const Tensor* input : inputs_) {
      if (HasOutliers(input)) output_.outliers.cause = input->outliers.cause;
    }
    const MemoryLimit limit;
    OutlierExecution& slow = Slow(workers);
    std::set<int64_t> outliers = slow.ReadersOfOutliers();
    for (int64_t sample = 0, length = floats_ / samples_; length && sample < samples_; ++sample) {
      const float* values = inputs_[0]->As<float>() + sample * length;
      if (settings_.bounds->Hold(workers, values, length)) continue;
      if (outliers.empty()) output_.outliers.cause = settings_.bounds->Violation(values, length);
      outliers.insert(sample);
    }
    if (static_cast<int64_t>(outliers.size()) < samples_) usual_(workers);
    for (int64_t sample : outliers) slow.Run(workers, sample);
  }

  const OutlierSettings& settings_;
  Inputs inputs_;
  Tensor& output_;
  std::function<void(const Workers&)> usual_;
  std::function<bool(const Workers&)> usual_and_check_;
  int64_t samples_;
  int64_t floats_;                          // Of the input, if they become codes.
  bool watches_;                            // For results that were clipped.
  std::shared_ptr<OutlierExecution> slow_;  // Made for the first outlier.
};

class SampleRanges : public Layer {
 public:
  SampleRanges(std::unique_ptr<Layer> layer, CodeUse use, const LayerSource& source)
      : settings_{std::move(layer),
                  use,
                  source.kernels,
                  source.node.BoolOr("clips", false),
                  {source.node, "caps", FLT_MAX},
                  UsualCodes(source),
                  {}} {
    const std::string& op = source.node.op;
    if (op == "Int8Quantize" || op == "Int8Activation" || op == "Int8RowMatMul") {
      settings_.bounds.emplace(source);
    }
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    // The layer itself takes one quantization for each operand.
    const Tensor stand_in = {DataType::kFloat, {2}};
    Inputs plain = inputs;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const Shape& shape = inputs[i]->shape;
      if (IsQuantization(inputs, i) && shape.size() == 2 && shape[1] == 2) plain[i] = &stand_in;
    }
    Execution execution = settings_.layer->Prepare(plain, output, threads);
    if (settings_.bounds) settings_.bounds->Check(inputs[0]->shape);
    settings_.caps.Check(output.shape);
    if (output.Size() == 0) return {};
    const bool keeps_apart = KeepsApart(plain, output);
    if (plain != inputs) {
      execution = {BySample(inputs, output, keeps_apart, threads), 0, execution.multiply_adds};
    }
    const auto is_codes = [](const Tensor* tensor) { return tensor->type == DataType::kUint8; };
    if (is_codes(&output) || std::any_of(inputs.begin(), inputs.end(), is_codes)) {
      execution.run = GuardedExecution(settings_, inputs, output, execution, keeps_apart);
      execution.run_within = nullptr;
      execution.take_gate = nullptr;  // Outliers are judged on the input itself.
    }
    return execution;
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return settings_.layer->KeepsSamplesApart(inputs);
  }
  int64_t WeightBytes() const override { return settings_.layer->WeightBytes(); }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    if (HasQuantizationsBySample(inputs)) return {};
    return settings_.layer->AxesBehind(inputs, rank, axis);
  }
  bool OnlyReshapes() const override { return settings_.layer->OnlyReshapes(); }
  std::optional<Span> SpanCopied(const Shape& input) const override {
    return settings_.layer->SpanCopied(input);
  }
  std::optional<TokenFilter> FilterOfTokens(const Inputs& inputs) const override {
    return settings_.layer->FilterOfTokens(inputs);
  }
  std::optional<SlidingFilter> AsSlidingFilter(const Inputs& inputs) const override {
    if (HasQuantizationsBySample(inputs)) return {};
    std::optional<SlidingFilter> filter = settings_.layer->AsSlidingFilter(inputs);
    if (filter && !settings_.usual_codes.AreAll()) filter->usual_codes = &settings_.usual_codes;
    return filter;
  }

 private:
  static bool HasQuantizationsBySample(const Inputs& inputs) {
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (IsQuantization(inputs, i) && inputs[i]->shape.size() > 1) return true;
    }
    return false;
  }

  bool KeepsApart(const Inputs& inputs, const Tensor& output) const {
    const auto suits = [&](const Tensor* input) {
      return input->Samples() == 1 || input->Samples() == output.Samples();
    };
    return KeepsSamplesApart(inputs) && std::all_of(inputs.begin(), inputs.end(), suits);
  }

  std::function<void(const Workers&)> BySample(const Inputs& inputs, Tensor& output,
                                               bool keeps_apart, int threads) const {
    const int64_t samples = keeps_apart ? output.Samples() : 1;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const int64_t count = inputs[i]->Samples();
      Require(!IsQuantization(inputs, i) || count == 1 || count == samples, "it cannot take ",
              count, " quantizations for a result of shape ", output.shape);
    }
    const auto execution =
        std::make_shared<SampleExecution>(*settings_.layer, inputs, samples, output.type, threads);
    Require(execution->output().Size() * samples == output.Size(),
            "it has more quantizations than samples");
    return [execution, samples, &output](const Workers&) {
      for (int64_t sample = 0; sample < samples; ++sample) {
        execution->Select(sample);
        execution->Run(output.As<char>() + sample * execution->output().Bytes());
      }
    };
  }

  OutlierSettings settings_;
};

}  // namespace

std::unique_ptr<Layer> WithSampleRanges(std::unique_ptr<Layer> layer, CodeUse use,
                                        const LayerSource& source) {
  return std::make_unique<SampleRanges>(std::move(layer), use, source);
}

}  // namespace graphpress
