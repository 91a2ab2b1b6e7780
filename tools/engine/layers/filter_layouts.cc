#include "tools/engine/layers/filter_layouts.h"

#include "tools/engine/layers/weighted.h"
#include "tools/kernels/sparse_kernels.h"

namespace graphpress {
namespace {

// This only guides a choice, so a bad quantization is left for the call to refuse.
std::optional<uint8_t> ConstantZeroPoint(const LayerSource& source) {
  const Tensor* quantization = source.input_quantization;
  if (!quantization || quantization->type != DataType::kFloat || quantization->shape != Shape{2})
    return {};
  const float zero_point = CopyValues<float>(*quantization)[1];
  return zero_point >= 0 && zero_point <= 255 ? std::optional<uint8_t>(zero_point) : std::nullopt;
}

// A zero point of 0 is the mark of a ReLU. With few zeros, pairing steps beats skipping them.
bool HasManyZeros(const LayerSource& source) {
  constexpr float kLeastSparsity = 0.22;
  return ConstantZeroPoint(source) == 0 &&
         source.node.FloatOr("input_sparsity", 1) >= kLeastSparsity;
}

// The inputs of a window, with each filter row in whole steps.
int64_t DepthOf(const Shape& shape) { return shape[0] * RoundUp(shape[1] * shape[2], kStepBytes); }

WeightFormat FormatFor(const LayerSource& source, const Shape& shape, int groups,
                       bool reads_codes) {
  // Many outputs must repay listing the inputs, and many channels must fill the vectors that do it.
  constexpr int64_t kLeastOutputs = 96, kLeastChannels = 32, kLeastWeights = 32768;
  const int64_t inputs = DepthOf(shape);
  const bool can_list = source.kernels.list_inputs && reads_codes && groups == 1 &&
                        inputs <= kMostListedInputs && shape[0] * shape[1] <= kMostListedTaps;
  const bool skips = can_list && HasManyZeros(source) && shape[3] >= kLeastOutputs &&
                     shape[2] >= kLeastChannels && inputs * shape[3] >= kLeastWeights;
  return skips ? WeightFormat::kInt8Rows : WeightFormat::kInt8Panels;
}

}  // namespace

std::optional<Pairing> ChoosePairing(const LayerSource& source, const Shape& shape, int groups,
                                     bool scales_rows) {
  // The multiplies must repay preparing the rows.
  constexpr int64_t kLeastOutputs = 64, kLeastDepth = 128;
  if (!source.kernels.pair_rows || groups != 1 || shape[3] < kLeastOutputs ||
      DepthOf(shape) < kLeastDepth)
    return {};
  // A row with its own scale fills the range. Only an activation leaves most of its codes small,
  // and that also gives it a low zero point.
  constexpr int kHighestZeroPointOfRows = 80;
  const std::optional<uint8_t> zero_point = ConstantZeroPoint(source);
  if (!zero_point || (scales_rows ? *zero_point > kHighestZeroPointOfRows : HasManyZeros(source))) {
    return {};
  }
  if (!scales_rows) return Pairing{*zero_point};
  return Pairing{*zero_point, PairingOrder(source.constants[0]->As<int8_t>(), shape[2], shape[3])};
}

int JoinedGroups(int groups, int outputs, int lanes) {
  int joined = std::clamp(lanes / (outputs / groups), 1, groups);
  while (groups % joined) --joined;
  return groups / joined;
}

PackedFilter PackFilter(const LayerSource& source, const Shape& shape, int groups,
                        int joined_groups, bool reads_codes,
                        const std::optional<Pairing>& pairing) {
  const int8_t* weights = source.constants[0]->As<int8_t>();
  const int64_t inputs = shape[2], outputs = shape[3], joined = groups / joined_groups;
  Table<int8_t> widened(joined > 1 ? ElementCount({ElementCount(shape), joined}) : 0);
  for (int64_t i = 0; i < static_cast<int64_t>(widened.size()) / joined; ++i) {
    const int64_t output = i % outputs, input = i / outputs % inputs, tap = i / outputs / inputs;
    const int64_t place = output / (outputs / groups) % joined;
    widened[((tap * joined + place) * inputs + input) * outputs + output] = weights[i];
  }
  return PackedFilter(joined > 1 ? widened.data() : weights, shape[0], shape[1] * inputs * joined,
                      outputs, joined_groups, source.kernels,
                      FormatFor(source, shape, groups, reads_codes),
                      pairing && !pairing->order.empty() ? pairing->order.data() : nullptr);
}

int JoinedPixels(const Shape& shape, const Window& window, int groups, int lanes) {
  // Pointwise pixels share no multiplies, but they do share their epilogue. With many inputs, that
  // is a small part.
  constexpr int kMostPointwiseInputs = 64;
  const bool is_thin = window.IsPointwise() && shape[2] <= kMostPointwiseInputs;
  const int most_pixels = is_thin ? kMostJoinedOutputs : 4;
  // An odd shift would part the pairs of weights whose sum quantize_graph has limited.
  const bool gains = groups == 1 && window.x.dilation == 1 &&
                     (is_thin || window.x.taps > window.x.stride) &&
                     window.x.stride * shape[2] % 2 == 0;
  int pixels = 1;
  while (gains && pixels < most_pixels &&
         2 * pixels * shape[3] <= std::min(lanes, kMostJoinedOutputs))
    pixels *= 2;
  return pixels;
}

PackedFilter PackJoinedPixels(const LayerSource& source, const Shape& shape, int stride,
                              int pixels) {
  const int64_t inputs = shape[2], outputs = shape[3], length = shape[1] * inputs;
  const int64_t joined_length = length + (pixels - 1) * stride * inputs;
  Table<int8_t> joined(ElementCount({shape[0], joined_length, pixels, outputs}));
  const int8_t* weights = source.constants[0]->As<int8_t>();
  for (int64_t i = 0; i < shape[0] * length; ++i, weights += outputs) {
    for (int pixel = 0; pixel < pixels; ++pixel) {
      const int64_t input = i / length * joined_length + i % length + pixel * stride * inputs;
      std::copy_n(weights, outputs, &joined[(input * pixels + pixel) * outputs]);
    }
  }
  return PackedFilter(joined.data(), shape[0], joined_length, pixels * outputs, 1, source.kernels,
                      WeightFormat::kInt8Panels);
}

}  // namespace graphpress
