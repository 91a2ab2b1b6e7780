#include "tools/engine/layers/float_images.h"

#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/reduction.h"

namespace graphpress {
namespace {

class FloatResizeBilinear : public Layer {
 public:
  explicit FloatResizeBilinear(const Sampling& sampling) : sampling_(sampling) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats});
    const Shape &from = inputs[0]->shape, to = sampling_.OutputShape(from);
    output = {DataType::kFloat, to};
    const auto ys = sampling_.Neighbours(from[1], to[1]), xs = sampling_.Neighbours(from[2], to[2]);
    // Output rows between the same two input rows share those, once they are stretched.
    const int64_t band = std::min<int64_t>(DivideUp(4 * to[1], std::max<int64_t>(from[1], 1)), 32);
    const int64_t rows = to[0] * to[1], length = to[2] * from[3];
    const auto run = [=, &output](const Workers& workers) {
      ForEachRange(workers, DivideUp(rows, band), band * length,
                   [&](int64_t first, int64_t end, uint8_t* scratch) {
                     ResizeRows(*inputs[0], ys, xs, first * band, std::min(end * band, rows),
                                reinterpret_cast<float*>(scratch), output.As<float>());
                   });
    };
    return {run, 2 * sizeof(float) * uint64_t(length)};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  // Writes the output's rows [row, end). `scratch` holds two stretched rows of the input.
  static void ResizeRows(const Tensor& input, const Table<Between>& ys, const Table<Between>& xs,
                         int64_t row, int64_t end, float* scratch, float* output) {
    const int64_t channels = input.shape[3], pitch = input.shape[2] * channels;
    const int64_t length = xs.size() * channels;
    for (NeighbourRows lines(scratch, scratch + length); row < end; ++row) {
      const Between& y = ys[row % ys.size()];
      lines.MoveTo(row / ys.size() * input.shape[1], y, [&](int64_t source, float* line) {
        Stretch(input.As<float>() + source * pitch, xs, channels, line);
      });
      Blend(lines.upper(), lines.lower(), y.share_of_second, length, output + row * length);
    }
  }

  static void Blend(const float* a, const float* b, float share, ptrdiff_t count,
                    float* __restrict output) {
    for (ptrdiff_t i = 0; i < count; ++i) output[i] = a[i] + (b[i] - a[i]) * share;
  }

  static void Stretch(const float* row, const Table<Between>& xs, ptrdiff_t channels,
                      float* output) {
    for (const Between& x : xs) {
      Blend(row + x.first * channels, row + x.second * channels, x.share_of_second, channels,
            output);
      output += channels;
    }
  }

  Sampling sampling_;
};

class Resampling : public Layer {
 public:
  Resampling(int axis, int64_t length, Table<Tap> taps)
      : axis_(axis), length_(length), taps_(std::move(taps)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const Tensor& input = *inputs[0];
    const AxisGroup group(input.shape, axis_, axis_ + 1);
    output = {DataType::kFloat, input.shape};
    output.shape[axis_] = length_;
    return {[this, group, &input, &output](const Workers& workers) {
      const int64_t inner = group.inner;
      ForEachRange(workers, group.outer, taps_.size() * inner,
                   [&](int64_t line, int64_t end, uint8_t*) {
                     for (; line < end; ++line) {
                       const float* from = input.As<float>() + line * group.length * inner;
                       float* __restrict to = output.As<float>() + line * length_ * inner;
                       std::fill_n(to, length_ * inner, 0.0f);
                       for (const auto [target, source, weight] : taps_) {
                         for (int64_t i = 0; i < inner; ++i)
                           to[target * inner + i] += from[source * inner + i] * weight;
                       }
                     }
                   });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  int axis_;
  int64_t length_;
  Table<Tap> taps_;
};

class OverlapAdd : public Layer {
 public:
  explicit OverlapAdd(const Window& window) : window_(window) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = {DataType::kFloat,
              {window_.batch, window_.y.input, window_.x.input, window_.channels}};
    return {[this, &taps = *inputs[0], &output](const Workers& workers) {
      const int64_t length = int64_t{window_.x.input} * window_.channels;
      ForEachRange(workers, output.Size() / length, length,
                   [&](int64_t row, int64_t end, uint8_t*) {
                     for (; row < end; ++row)
                       AddRow(taps.As<float>(), row, output.As<float>() + row * length);
                   });
    }};
  }

 private:
  void AddRow(const float* taps, int64_t row, float* __restrict output) const {
    const Axis &down = window_.y, &across = window_.x;
    const int64_t channels = window_.channels, image = row / down.input;
    std::fill_n(output, across.input * channels, 0.0f);
    for (int64_t tap_y = 0; tap_y < down.taps; ++tap_y) {
      const int64_t top = row % down.input + down.pad_before - tap_y * down.dilation;
      if (top < 0 || top % down.stride || top / down.stride >= down.output) continue;
      for (int x = 0; x < across.output; ++x) {
        const int64_t pixel = (image * down.output + top / down.stride) * across.output + x;
        const float* from = taps + (pixel * down.taps + tap_y) * across.taps * channels;
        for (int64_t tap_x = 0; tap_x < across.taps; ++tap_x, from += channels) {
          const int64_t column = across.FirstInput(x) + tap_x * across.dilation;
          if (column < 0 || column >= across.input) continue;
          for (int64_t c = 0; c < channels; ++c) output[column * channels + c] += from[c];
        }
      }
    }
  }

  Window window_;
};

}  // namespace

std::unique_ptr<Layer> MakeFloatResizeBilinear(const Sampling& sampling) {
  return std::make_unique<FloatResizeBilinear>(sampling);
}

std::unique_ptr<Layer> MakeResampling(int axis, int64_t length, Table<Tap> taps) {
  return std::make_unique<Resampling>(axis, length, std::move(taps));
}

std::unique_ptr<Layer> MakeOverlapAdd(const Window& window) {
  return std::make_unique<OverlapAdd>(window);
}

}  // namespace graphpress
