#include "tools/engine/layers/sample_execution.h"

namespace graphpress {

SampleExecution::SampleExecution(const Layer& layer, const Inputs& inputs, int64_t count,
                                 DataType output_type, int threads)
    : inputs_(inputs),
      count_(count),
      views_(inputs.size()),
      quantizations_(inputs.size()),
      output_{output_type, {}} {
  Inputs views;
  for (size_t i = 0; i < inputs.size(); ++i) {
    views_[i] = {inputs[i]->type, IsQuantization(inputs, i) ? Shape{2} : inputs[i]->shape};
    if (Splits(i) && !IsQuantization(inputs, i)) views_[i].shape[0] = 1;
    views.push_back(&views_[i]);
  }
  execution_ = layer.Prepare(views, output_, threads);
  const uint64_t scratch_bytes =
      RoundUp(execution_.scratch_bytes + kOverreadBytes, kCacheLineBytes);
  scratch_ = Buffer(scratch_bytes * threads);
  workers_ = {threads, scratch_.data(), static_cast<size_t>(scratch_bytes)};
}

void SampleExecution::Select(int64_t sample) {
  for (size_t i = 0; i < views_.size(); ++i) {
    views_[i].data = inputs_[i]->As<char>() + (Splits(i) ? sample * views_[i].Bytes() : 0);
  }
}

void SampleExecution::SetQuantization(size_t input, const Quantization& quantization) {
  quantizations_[input] = {quantization.scale, static_cast<float>(quantization.zero_point)};
  SetData(input, quantizations_[input].data());
}

void SampleExecution::Run(void* output) {
  output_.data = output;
  execution_.run(workers_);
}

}  // namespace graphpress
