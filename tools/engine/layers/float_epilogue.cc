// Factors, offsets, a residual and a clamp that no other layer has taken in.

#include "tools/engine/layers/float_layers.h"

namespace graphpress {
namespace {

// Rows are joined into chunks, so that few channels fill vectors.
class EpilogueAlone : public FloatLayer {
 public:
  EpilogueAlone(const Kernels& kernels, int64_t channels)
      : FloatLayer(ChunkOfRows(channels), true),
        kernels_(kernels.floats.layers),
        chunk_(ChunkOfRows(channels)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = {DataType::kFloat, inputs[0]->shape};
    return Overreading(Execution::InPlace([this, inputs, &output](const Workers& workers) {
      const FloatEpilogue epilogue = fused_ops_.For(inputs, output);
      const int64_t size = output.Size();
      ForEachRange(workers, DivideUp(size, chunk_), chunk_, [&](int64_t i, int64_t end, uint8_t*) {
        static constexpr int32_t kOneTap[] = {0};
        const auto run = [&](int64_t first, int chunks, int length) {
          kernels_.sum_pool({inputs[0]->As<float>() + first, length, chunks, length, 1, kOneTap,
                             nullptr, Advance(epilogue, 0, first)},
                            1);
        };
        const int64_t whole = std::min(end, size / chunk_);
        run(i * chunk_, whole - i, chunk_);
        if (whole < end) run(whole * chunk_, 1, size % chunk_);
      });
    }));
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  const FloatLayerKernels& kernels_;
  int64_t chunk_;
};

}  // namespace

std::unique_ptr<FloatLayer> MakeFloatEpilogue(const Kernels& kernels, int64_t channels) {
  return std::make_unique<EpilogueAlone>(kernels, channels);
}

}  // namespace graphpress
