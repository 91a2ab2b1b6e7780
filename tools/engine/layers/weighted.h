// What convolution, depthwise and matrix product share: per-channel scales and bias, a residual,
// and an activation.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_WEIGHTED_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_WEIGHTED_H_

#include "tools/engine/layers/operands.h"

namespace graphpress {

// The inputs that Prepare gets.
enum WeightedInput {
  kWeightedInput,
  kInputQuantization,
  kOutputQuantization,
  kResidual,
  kResidualQuantization
};

// For the estimates of cycles.
constexpr float kEpilogueCyclesPerVector = 2.5;

// Throws unless the first constant is a filter of this rank and type.
const Tensor& CheckFilter(const LayerSource& source, size_t rank, DataType type = DataType::kInt8);

// Throws unless it has one finite float for each channel.
std::vector<float> PerChannel(const Tensor& tensor, int channels, const char* name);

struct ChannelConstants {
  // The filter's last `channels` elements are one weight for each output channel, and so on back.
  ChannelConstants(const LayerSource& source, int channels);

  OutputFormat format;
  bool scales_rows;  // Whether the input is floats, of which each row gets a scale of its own.
  int code_offset;   // Of the kernels.
  std::vector<float> scales;
  std::vector<float> bias;
  std::vector<int32_t> weight_sums;
  int64_t largest_sum = 0;  // In magnitude, of any channel on any codes.
};

// A layer with few channels may take several pixels as one, with up to this many outputs.
constexpr int kMostJoinedOutputs = 16;

// Holds an execution's epilogue, and recomputes it when a quantization has changed.
class EpilogueCache {
 public:
  // Checks the inputs against the output's shape. Past the last channel, the arrays start again.
  EpilogueCache(const ChannelConstants& constants, const Inputs& inputs, const Tensor& output);

  Epilogue Current();
  bool has_residual() const;
  bool MayTakeAddends() const;
  void TakeAddends(const Tensor& addends) { addends_ = &addends; }
  uint8_t input_zero_point() const { return input_.zero_point; }  // As of the last Current().

 private:
  const ChannelConstants& constants_;
  Inputs inputs_;
  const Tensor& output_tensor_;
  const Tensor* addends_ = nullptr;
  Quantization input_, output_, residual_;
  Table<int32_t> initial_sums_;
  Table<float> multipliers_, offsets_, slopes_, gains_;
  bool fits_int32_ = false, fits_int16_ = false, is_unscaled_ = false;
};

// Moves an epilogue on to a later channel, and a later place in the output.
inline Epilogue Advance(Epilogue epilogue, int channels, ptrdiff_t elements) {
  epilogue.initial_sums += channels;
  epilogue.multipliers += channels;
  epilogue.offsets += channels;
  if (epilogue.nonlinearity.gains)
    epilogue.nonlinearity.gains += channels, epilogue.nonlinearity.slopes += channels;
  if (epilogue.residual) epilogue.residual += elements;
  if (epilogue.addends) epilogue.addends += elements;
  epilogue.output = Advance(epilogue.output, elements);
  return epilogue;
}

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_WEIGHTED_H_
