#include "tools/engine/layers/padded_batches.h"

#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

class TokenRangeFinder : public Layer {
 public:
  TokenRangeFinder(int64_t samples, TokenRange always, std::vector<TokenFilter> filters)
      : samples_(samples), always_(always), filters_(std::move(filters)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = {DataType::kInt32, {samples_, 2}};
    return {[this, inputs, &output](const Workers&) {
      for (int64_t sample = 0; sample < samples_; ++sample) {
        TokenRange range = always_;
        const Tensor* const* masks = inputs.data();
        for (const TokenFilter& filter : filters_) {
          range = range.JoinedWith(filter.find(masks, sample));
          masks += filter.masks.size();
        }
        output.As<TokenRange>()[sample] = range;
      }
    }};
  }

 private:
  int64_t samples_;
  TokenRange always_;
  std::vector<TokenFilter> filters_;
};

void ClearPadding(const Workers& workers, const TokenRanges& ranges, const Tensor& output) {
  const int64_t count = ranges.samples * ranges.tokens, width = output.Size() / count;
  ForEachRange(workers, count, width, [&](int64_t i, int64_t end, uint8_t*) {
    for (; i < end; ++i) {
      const auto [first, last] = ranges.of_sample[i / ranges.tokens];
      const int64_t token = i % ranges.tokens;
      if (token < first || token >= last) std::fill_n(output.As<float>() + i * width, width, 0);
    }
  });
}

class LayerWithinRanges : public Layer {
 public:
  LayerWithinRanges(std::shared_ptr<const Layer> layer, int64_t tokens, bool skips)
      : layer_(std::move(layer)), tokens_(tokens), skips_(skips) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    Execution execution = layer_->Prepare({inputs.begin(), inputs.end() - 1}, output, threads);
    execution.run = [this, whole = std::move(execution.run), part = execution.run_within,
                     bounds = inputs.back(), &output](const Workers& workers) {
      const TokenRanges ranges = {bounds->shape[0], tokens_, bounds->As<TokenRange>()};
      if (ranges.Count(output.Size()) == output.Size()) return whole(workers);
      skips_ ? part(workers, ranges) : whole(workers);
      ClearPadding(workers, ranges, output);
    };
    execution.may_work_in_place &= output.Bytes() != inputs.back()->Bytes();
    execution.is_view = false;
    return execution;
  }

  int64_t WeightBytes() const override { return layer_->WeightBytes(); }

 private:
  std::shared_ptr<const Layer> layer_;
  int64_t tokens_;
  bool skips_;
};

}  // namespace

std::shared_ptr<const Layer> MakeTokenRangeFinder(int64_t samples, TokenRange always,
                                                  std::vector<TokenFilter> filters) {
  return std::make_shared<TokenRangeFinder>(samples, always, std::move(filters));
}

std::shared_ptr<const Layer> WithinRanges(std::shared_ptr<const Layer> layer, int64_t tokens,
                                          bool skips) {
  return std::make_shared<LayerWithinRanges>(std::move(layer), tokens, skips);
}

}  // namespace graphpress
