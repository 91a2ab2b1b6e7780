// A 3x3 depthwise convolution, for a kernel that reads its input in place.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_DEPTHWISE_3X3_EXECUTION_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_DEPTHWISE_3X3_EXECUTION_H_

#include "tools/engine/layers/strips.h"
#include "tools/engine/layers/weighted.h"

namespace graphpress {

inline bool Suits3x3Kernel(const Window& window, int outputs) {
  const auto suits = [&](const Axis& axis) {
    return axis.taps == 3 && axis.dilation == window.y.dilation && axis.stride == window.y.stride;
  };
  // With a stride, a vector holds only one pixel unless its channels are whole steps.
  constexpr int kLeastChannelsOfOnePixel = 16;
  const bool fills_vectors = outputs % kStepBytes == 0 || outputs >= kLeastChannelsOfOnePixel;
  return suits(window.y) && suits(window.x) && outputs == window.channels &&
         (window.y.stride == 1 ||
          (window.y.stride == 2 && window.y.dilation == 1 && fills_vectors));
}

class Depthwise3x3Execution {
 public:
  Depthwise3x3Execution(const Kernels& kernels, const Table<int32_t>& filter, const Window& window,
                        const Tensor& input, EpilogueCache epilogue, int threads)
      : kernels_(kernels),
        filter_(filter),
        window_(window),
        input_(input),
        epilogue_(std::move(epilogue)),
        strips_(window, window.channels, threads, kStripsInPlace) {}

  void operator()(const Workers& workers) {
    const Epilogue epilogue = epilogue_.Current();
    workers.ForEach(strips_.count(),
                    [&](int task, uint8_t*) { RunStrip(strips_[task], epilogue); });
  }

 private:
  void RunStrip(const Strip& strip, const Epilogue& epilogue) const {
    const Axis &y = window_.y, &x = window_.x;
    const ptrdiff_t channels = window_.channels, pitch = x.input * channels;
    const ptrdiff_t pixel = (ptrdiff_t{strip.image} * y.output + strip.y) * x.output + strip.x;
    kernels_.depthwise_3x3({input_.As<uint8_t>() + strip.image * pitch * y.input, y.input, pitch,
                            epilogue_.input_zero_point(), y.FirstInput(strip.y),
                            x.FirstInput(strip.x), strip.rows, strip.columns, y.stride, y.dilation,
                            window_.channels, filter_.data(),
                            Advance(epilogue, 0, pixel * channels), x.output * channels});
  }

  const Kernels& kernels_;
  const Table<int32_t>& filter_;
  Window window_;
  const Tensor& input_;
  EpilogueCache epilogue_;
  Strips strips_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_DEPTHWISE_3X3_EXECUTION_H_
