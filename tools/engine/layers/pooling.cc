// Max pool, average pool and Mean. Padding takes no part in a pool, as in TensorFlow.

#include <limits>
#include <numeric>
#include <utility>

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/window.h"

namespace graphpress {
namespace {

void CheckSumFits(int64_t count) {
  Require(count <= std::numeric_limits<int32_t>::max() / 255, "the sum of ", count,
          " values could pass int32");
}

// Averages windows of the first input; the next two inputs are the quantizations.
class Averager {
 public:
  Averager(const Kernels& kernels, const Inputs& inputs, const OutputFormat& format,
           const Tensor& output)
      : kernels_(kernels),
        from_(Quantization::Read(*inputs[1])),
        to_(Quantization::Read(*inputs[2])),
        output_(format.For(output, to_)) {}

  void operator()(const PoolWindow& window, ptrdiff_t output_index) const {
    const float multiplier = from_.scale / to_.scale / window.count;
    PoolWindow one = window;
    for (int pixel = 0; pixel < window.pixels; ++pixel, output_index += window.channels) {
      one.input = window.input + pixel * window.step;
      kernels_.sum_pool(one, -from_.zero_point * window.count, multiplier, to_.zero_point,
                        Advance(output_, output_index));
    }
  }

  // For windows that are whole rows of `length` codes. A lane for each channel would be only one.
  void AverageRows(const uint8_t* codes, int length, int64_t first, int rows,
                   float* scratch) const {
    codes += first * length;
    for (int row = 0; row < rows; ++row, codes += length)
      scratch[row] = std::accumulate(codes, codes + length, -from_.zero_point * length);
    kernels_.quantize_evenly(scratch, from_.scale / to_.scale / length, to_.zero_point, rows,
                             Advance(output_, first));
  }

 private:
  const Kernels& kernels_;
  Quantization from_, to_;
  Output output_;
};

class Pool : public Layer {
 public:
  Pool(const LayerSource& source, bool averages)
      : kernels_(source.kernels),
        averages_(averages),
        format_(source.node, averages ? Activations::kClamps : Activations::kNone),
        window_(Window::OfPool(source.node)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, averages_
                            ? std::vector{Role::kCodes, Role::kQuantization, Role::kQuantization}
                            : std::vector{Role::kCodes});
    const Window window = window_.Over(inputs[0]->shape);
    output = {averages_ ? format_.TypeOf(output) : DataType::kUint8,
              window.OutputShape(window.channels)};
    const int64_t taps = window.MostTapsInside();
    CheckSumFits(taps);
    const auto run = [this, inputs, window, &output](const Workers& workers) {
      if (averages_) {
        ForEachWindow(workers, window, *inputs[0], Averager(kernels_, inputs, format_, output));
      } else {
        ForEachWindow(workers, window, *inputs[0], [&](const PoolWindow& pixels, ptrdiff_t index) {
          kernels_.max_pool(pixels, output.As<uint8_t>() + index);
        });
      }
    };
    return {run, uint64_t(taps) * sizeof(int32_t)};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  // The first input under an output, and how many there are.
  static std::pair<int, int> Inside(const Axis& axis, int output_index) {
    const int first = axis.FirstInput(output_index), start = std::max(first, 0);
    return {start, std::min(first + axis.taps, axis.input) - start};
  }

  template <typename Reduce>
  static void ForEachWindow(const Workers& workers, const Window& window, const Tensor& input,
                            const Reduce& reduce) {
    const int channels = window.channels, width = window.x.input;
    const int64_t length = window.x.output;
    const auto reduce_pixels = [&](int64_t first, int64_t end, uint8_t* scratch) {
      for (int64_t row = first / length; row * length < end; ++row) {
        const int start = std::max<int64_t>(first - row * length, 0);
        const int stop = std::min(end - row * length, length);
        const auto [top, rows] = Inside(window.y, row % window.y.output);
        const int64_t input_row = row / window.y.output * window.y.input + top;
        int32_t* offsets = reinterpret_cast<int32_t*>(scratch);
        for (int x = start, listed_columns = 0, pixels; x < stop; x += pixels) {
          const auto [left, columns] = Inside(window.x, x);
          if (columns != listed_columns) {
            listed_columns = columns;
            for (int i = 0; i < rows * columns; ++i) {
              offsets[i] = (i / columns * width + i % columns) * channels;
            }
          }
          const int stride = window.x.stride;
          pixels = columns < window.x.taps
                       ? 1
                       : std::min((width - left - columns) / stride + 1, stop - x);
          PoolWindow some = {input.As<uint8_t>() + (input_row * width + left) * channels,
                             offsets,
                             rows * columns,
                             channels,
                             pixels,
                             ptrdiff_t{stride} * channels};
          // Without a stride, the windows are one, with their channels side by side.
          if (stride == 1) some.channels *= std::exchange(some.pixels, 1);
          reduce(some, (row * length + x) * channels);
        }
      }
    };
    // Tasks may end within a row, since a signal has only one.
    const int64_t row_work = int64_t{width} * channels * std::min(window.y.taps, window.y.input);
    ForEachRange(workers, length * window.batch * window.y.output, DivideUp(row_work, length),
                 reduce_pixels);
  }

  const Kernels& kernels_;
  bool averages_;
  OutputFormat format_;
  Window window_;
};

class Mean : public Layer {
 public:
  explicit Mean(const LayerSource& source)
      : kernels_(source.kernels),
        format_(source.node),
        axes_(source.node.Ints("axes")),
        keeps_dims_(source.node.Bool("keep_dims")) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kCodes, Role::kQuantization, Role::kQuantization});
    const Shape& shape = inputs[0]->shape;
    std::vector<bool> reduced(shape.size());
    for (int64_t axis : axes_) reduced[CheckAxis(axis, shape)] = true;
    output = {format_.TypeOf(output), {}};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!reduced[axis] || keeps_dims_) output.shape.push_back(reduced[axis] ? 1 : shape[axis]);
    }
    if (output.Size() == 0) return {};
    Require(inputs[0]->Size() > 0, "shape ", shape, " leaves nothing to average");
    CheckSumFits(inputs[0]->Size() / output.Size());

    if (std::is_sorted(reduced.begin(), reduced.end())) return PrepareRows(inputs, output);

    // The kept axes at the end are the kernel's channels; the others are listed as offsets.
    int axis = shape.size(), channels = 1;
    while (axis > 0 && !reduced[axis - 1]) channels *= shape[--axis];
    Table<int32_t> starts = {0}, offsets = {0};
    for (int stride = channels; axis-- > 0; stride *= shape[axis]) {
      Table<int32_t>& list = reduced[axis] ? offsets : starts;
      const size_t count = list.size();
      list.resize(count * shape[axis]);
      for (size_t i = count; i < list.size(); ++i) list[i] = list[i - count] + stride;
    }
    return {[=, starts = std::move(starts), offsets = std::move(offsets),
             &output](const Workers& workers) {
      const Averager average(kernels_, inputs, format_, output);
      const int count = offsets.size();
      ForEachRange(
          workers, starts.size(), int64_t{count} * channels, [&](int64_t i, int64_t end, uint8_t*) {
            for (; i < end; ++i) {
              average({inputs[0]->As<uint8_t>() + starts[i], offsets.data(), count, channels},
                      i * channels);
            }
          });
    }};
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return std::all_of(axes_.begin(), axes_.end(),
                       [&](int64_t axis) { return CheckAxis(axis, inputs[0]->shape) > 0; });
  }

 private:
  // For a mean over the last axes.
  Execution PrepareRows(const Inputs& inputs, const Tensor& output) const {
    const auto run = [this, inputs, &output](const Workers& workers) {
      const Averager averager(kernels_, inputs, format_, output);
      const int length = inputs[0]->Size() / output.Size();
      ForEachRange(workers, output.Size(), length, [&](int64_t row, int64_t end, uint8_t* scratch) {
        averager.AverageRows(inputs[0]->As<uint8_t>(), length, row, end - row,
                             reinterpret_cast<float*>(scratch));
      });
    };
    return {run, kElementsPerTask * sizeof(float)};
  }

  const Kernels& kernels_;
  OutputFormat format_;
  std::vector<int64_t> axes_;
  bool keeps_dims_;
};

}  // namespace

std::unique_ptr<Layer> MakeMaxPool(const LayerSource& source) {
  return std::make_unique<Pool>(source, false);
}

std::unique_ptr<Layer> MakeAvgPool(const LayerSource& source) {
  return std::make_unique<Pool>(source, true);
}

std::unique_ptr<Layer> MakeMean(const LayerSource& source) {
  return std::make_unique<Mean>(source);
}

}  // namespace graphpress
