// Softmax, layer norm and RMS norm, in float, along the last axis.

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

class RowLayer : public Layer {
 public:
  bool KeepsSamplesApart(const Inputs&) const override { return true; }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    return AxesBehindRows(inputs, rank, axis);
  }

 protected:
  // The execution that calls change(input, rows, length, output) on runs of rows.
  template <typename Change>
  static Execution ByRows(const Inputs& inputs, Tensor& output, Change change) {
    CheckInputs(inputs, {Role::kFloats});
    const Tensor& input = *inputs[0];
    const int64_t length = input.shape[CheckAxis(-1, input.shape)];
    output = {DataType::kFloat, input.shape};
    if (!input.Size()) return {};
    // A value takes several passes, so fewer of them make a task.
    return ByRuns(input.Size() / length, 2 * length,
                  [=, &input, &output](int64_t row, int64_t end) {
                    change(input.As<float>() + row * length, end - row, length,
                           output.As<float>() + row * length);
                  });
  }
};

class Softmax : public RowLayer {
 public:
  explicit Softmax(const LayerSource& source) : kernels_(source.kernels.floats) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    return ByRows(inputs, output, kernels_.softmax);
  }

 private:
  const FloatKernels& kernels_;
};

class LayerNorm : public RowLayer {
 public:
  explicit LayerNorm(const LayerSource& source)
      : kernels_(source.kernels.floats),
        gamma_(*source.constants[0], "gamma"),
        beta_(*source.constants[1], "beta"),
        epsilon_(FiniteFloat(source.node, "epsilon")),
        centers_(source.node.BoolOr("centers", true)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const Shape& shape = inputs[0]->shape;
    gamma_.Check(shape);
    beta_.Check(shape);
    Table<float> gamma(shape[CheckAxis(-1, shape)]), beta(gamma);
    for (size_t i = 0; i < gamma.size(); ++i) gamma[i] = gamma_[i], beta[i] = beta_[i];
    return ByRows(inputs, output,
                  [this, gamma, beta](const float* from, int rows, int length, float* to) {
                    kernels_.layer_norm(from, gamma.data(), beta.data(), epsilon_, centers_, rows,
                                        length, to);
                  });
  }

 private:
  const FloatKernels& kernels_;
  ChannelValues gamma_, beta_;
  float epsilon_;
  bool centers_;
};

}  // namespace

std::unique_ptr<Layer> MakeSoftmax(const LayerSource& source) {
  return std::make_unique<Softmax>(source);
}

std::unique_ptr<Layer> MakeLayerNorm(const LayerSource& source) {
  return std::make_unique<LayerNorm>(source);
}

}  // namespace graphpress
