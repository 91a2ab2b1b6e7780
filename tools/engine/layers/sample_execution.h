// Runs a layer on one sample of its batch at a time.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_EXECUTION_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_EXECUTION_H_

#include <array>

#include "tools/engine/layers/operands.h"

namespace graphpress {

// For a layer that reads or writes codes, every float input but the first is a quantization.
inline bool IsQuantization(const Inputs& inputs, size_t index) {
  return index > 0 && inputs[index]->type == DataType::kFloat;
}

// It has its own scratch memory, since it may be made after the schedule.
class SampleExecution {
 public:
  // With a count of 1, the sample is the whole of each input.
  SampleExecution(const Layer& layer, const Inputs& inputs, int64_t count, DataType output_type,
                  int threads);
  SampleExecution(const SampleExecution&) = delete;

  // Points the layer's inputs at a sample. They can then be replaced.
  void Select(int64_t sample);
  void SetData(size_t input, void* data) { views_[input].data = data; }
  void SetQuantization(size_t input, const Quantization& quantization);
  void Run(void* output);

  const Tensor& input(size_t index) const { return views_[index]; }
  const Tensor& output() const { return output_; }
  // Or else all samples share it.
  bool Splits(size_t input) const { return count_ > 1 && inputs_[input]->Samples() == count_; }

 private:
  Inputs inputs_;
  int64_t count_;
  std::vector<Tensor> views_;
  std::vector<std::array<float, 2>> quantizations_;
  Tensor output_;
  Execution execution_;
  Buffer scratch_;
  Workers workers_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_SAMPLE_EXECUTION_H_
