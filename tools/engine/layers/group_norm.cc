// Group norm, in float. One pass finds each group's mean and variance in a sample, and a second
// scales and shifts the channels.

#include <cmath>

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// A block's sums are floats, and a longer one would lose digits.
constexpr int64_t kMeasuredRows = 128;

// Joins the statistics of several sets of values, by Chan's formula.
struct GroupStatistics {
  void Add(double own_count, double own_mean, double own_squares) {
    const double shift = own_mean - mean, share = own_count / (count + own_count);
    squares += own_squares + shift * shift * count * share;
    mean += shift * share, count += own_count;
  }

  double count = 0, mean = 0, squares = 0;  // The squares are of the distances from the mean.
};

// To fill the vectors, a row holds several pixels. A sample's last block may be one shorter row.
class GroupNormExecution {
 public:
  GroupNormExecution(const Kernels& kernels, const ChannelValues& gamma, const ChannelValues& beta,
                     float epsilon, int64_t groups, const Tensor& input, const Tensor& output)
      : kernels_(kernels),
        gamma_(gamma),
        beta_(beta),
        epsilon_(epsilon),
        input_(input),
        output_(output),
        samples_(input.shape[0]),
        size_(input.Size() / samples_),
        channels_(input.shape.back()),
        group_channels_(channels_ / groups),
        groups_(groups),
        width_(std::min(size_, ChunkOfRows(channels_))),
        blocks_(DivideUp(size_ / width_, kMeasuredRows) + (size_ % width_ > 0)),
        statistics_(ElementCount({samples_, blocks_, groups})),
        multipliers_(ElementCount({samples_, width_})),
        offsets_(multipliers_.size()) {}

  size_t scratch_bytes() const { return 2 * width_ * sizeof(float); }

  void operator()(const Workers& workers) {
    ForEachRange(workers, samples_ * blocks_, size_ / blocks_,
                 [&](int64_t i, int64_t end, uint8_t* scratch) {
                   for (; i < end; ++i) Measure(i, reinterpret_cast<float*>(scratch));
                 });
    for (int64_t sample = 0; sample < samples_; ++sample) FindFactors(sample);
    const int64_t rows = DivideUp(size_, width_);
    ForEachRange(workers, samples_ * rows, width_, [&](int64_t i, int64_t end, uint8_t*) {
      for (; i < end; ++i) Apply(i / rows, i % rows * width_);
    });
  }

 private:
  void Measure(int64_t index, float* sums) {
    const int64_t whole_rows = size_ / width_,
                  row = std::min(index % blocks_ * kMeasuredRows, whole_rows);
    const int64_t rows = std::clamp<int64_t>(whole_rows - row, 1, kMeasuredRows);
    const int64_t width = std::min(width_, size_ - row * width_);
    const float* first = input_.As<float>() + index / blocks_ * size_ + row * width_;
    float* squares = sums + width;
    kernels_.floats.sum_deviations(first, rows, width, sums, squares);
    const double count = rows * (width / groups_);
    for (int64_t group = 0; group < groups_; ++group) {
      // Each column's sums are around its own first value. They move to the group's first.
      const double center = first[group * group_channels_];
      double sum = 0, square = 0;
      for (int64_t pixel = group * group_channels_; pixel < width; pixel += channels_) {
        for (int64_t i = pixel; i < pixel + group_channels_; ++i) {
          const double shift = first[i] - center, moved = sums[i] + rows * shift;
          sum += moved, square += squares[i] + shift * (sums[i] + moved);
        }
      }
      statistics_[index * groups_ + group] = {count, center + sum / count,
                                              square - sum * sum / count};
    }
  }

  void FindFactors(int64_t sample) {
    float *multipliers = &multipliers_[sample * width_], *offsets = &offsets_[sample * width_];
    for (int64_t group = 0, channel = 0; group < groups_; ++group) {
      GroupStatistics all;
      for (int64_t block = 0; block < blocks_; ++block) {
        const GroupStatistics& own = statistics_[(sample * blocks_ + block) * groups_ + group];
        all.Add(own.count, own.mean, own.squares);
      }
      const double factor = 1 / std::sqrt(std::max(all.squares, 0.0) / all.count + epsilon_);
      for (; channel < (group + 1) * group_channels_; ++channel) {
        multipliers[channel] = gamma_[channel] * factor;
        offsets[channel] = beta_[channel] - all.mean * multipliers[channel];
      }
    }
    for (int64_t i = channels_; i < width_; ++i)
      multipliers[i] = multipliers[i - channels_], offsets[i] = offsets[i - channels_];
  }

  void Apply(int64_t sample, int64_t first) const {
    const int64_t at = sample * size_ + first;
    const int count = std::min(width_, size_ - first);
    float* to = output_.As<float>() + at;
    kernels_.floats.arithmetic(Arithmetic::kMultiply, {input_.As<float>() + at, false},
                               {&multipliers_[sample * width_], false}, count, to);
    kernels_.floats.arithmetic(Arithmetic::kAdd, {to, false}, {&offsets_[sample * width_], false},
                               count, to);
  }

  const Kernels& kernels_;
  const ChannelValues &gamma_, &beta_;
  float epsilon_;
  const Tensor &input_, &output_;
  int64_t samples_, size_, channels_, group_channels_, groups_;
  int64_t width_, blocks_;  // Of a row, and of a sample.
  Table<GroupStatistics> statistics_;
  Table<float> multipliers_, offsets_;
};

class GroupNorm : public Layer {
 public:
  explicit GroupNorm(const LayerSource& source)
      : kernels_(source.kernels),
        gamma_(*source.constants[0], "gamma"),
        beta_(*source.constants[1], "beta"),
        epsilon_(FiniteFloat(source.node, "epsilon")),
        groups_(source.node.Int("groups")) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats});
    const Shape& shape = inputs[0]->shape;
    Require(shape.size() >= 2 && groups_ > 0 && shape.back() % groups_ == 0, "shape ", shape,
            " has no samples with channels for ", groups_, " groups");
    gamma_.Check(shape);
    beta_.Check(shape);
    output = {DataType::kFloat, shape};
    if (!output.Size()) return {};
    const GroupNormExecution run(kernels_, gamma_, beta_, epsilon_, groups_, *inputs[0], output);
    Execution execution = Execution::InPlace(run);
    execution.scratch_bytes = run.scratch_bytes();
    return execution;
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  const Kernels& kernels_;
  ChannelValues gamma_, beta_;
  float epsilon_;
  int64_t groups_;
};

}  // namespace

std::unique_ptr<Layer> MakeGroupNorm(const LayerSource& source) {
  return std::make_unique<GroupNorm>(source);
}

}  // namespace graphpress
