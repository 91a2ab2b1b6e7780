// Between floats and codes.

#include <atomic>
#include <cmath>

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"
#include "tools/engine/layers/ranges.h"

namespace graphpress {
namespace {

// Quantizes input * multiplier + offset, where both are one value or one for each channel.
class Quantize : public Layer {
 public:
  explicit Quantize(const LayerSource& source)
      : kernels_(source.kernels),
        format_(source.node, Activations::kClamps),
        multiplier_(*source.constants[0], "the multiplier"),
        offset_(*source.constants[1], "the offset"),
        bounds_(source) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats, Role::kQuantization});
    const Shape& shape = inputs[0]->shape;
    multiplier_.Check(shape);
    offset_.Check(shape);
    output = {format_.TypeOf(output), shape};
    bounds_.Check(shape);
    const int64_t channels = std::max(
        {multiplier_.size(), offset_.size(), bounds_.lows().size(), bounds_.highs().size()});
    const auto tables = std::make_shared<Tables>(channels);
    for (size_t i = 0; i < tables->lows.size(); ++i) {
      tables->lows[i] = bounds_.lows()[i], tables->highs[i] = bounds_.highs()[i];
    }
    const auto run = [=, &output](bool checks) {
      return [=, &output](const Workers& workers) {
        return Run(workers, inputs, *tables, output, checks);
      };
    };
    Execution execution = {run(false)};
    execution.run_and_check = run(true);
    return execution;
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  // The kernel takes constants for each element, so they are written out for a whole chunk.
  struct Tables {
    explicit Tables(int64_t channels)
        : channels(channels),
          chunk(kPixelElements % channels ? ChunkOfRows(channels) : kPixelElements),
          multipliers(chunk + kOverreadBytes),
          offsets(multipliers),
          lows(multipliers),
          highs(multipliers) {}

    static constexpr int64_t kPixelElements = 1536;  // Whole pixels, and whole loops of any kernel.
    int64_t channels, chunk;
    Table<float> multipliers, offsets, lows, highs;
    Quantization prepared_for;
  };

  bool Run(const Workers& workers, const Inputs& inputs, Tables& tables, const Tensor& output,
           bool checks) const {
    const Quantization to = Quantization::Read(*inputs[1]);
    const int64_t size = output.Size(), chunk = tables.chunk;
    if (!(to == tables.prepared_for)) {  // With ranges found at run time, that is in every call.
      for (int64_t i = 0; i < tables.channels; ++i) {
        tables.multipliers[i] = multiplier_[i] / to.scale;
        tables.offsets[i] = offset_[i] / to.scale + to.zero_point;
      }
      for (int64_t done = tables.channels; done < chunk; done *= 2) {
        for (float* table : {tables.multipliers.data(), tables.offsets.data()}) {
          std::copy_n(table, std::min(done, chunk - done), table + done);
        }
      }
      tables.prepared_for = to;
    }
    const Output results = format_.For(output, to);
    std::atomic<bool> is_within = true;
    ForEachRange(workers, DivideUp(size, chunk), chunk, [&](int64_t first, int64_t end, uint8_t*) {
      for (int64_t i = first * chunk; i < end * chunk; i += chunk) {
        const int count = std::min(chunk, size - i), period = tables.channels;
        const float* values = inputs[0]->As<float>() + i;
        if (!checks) {
          kernels_.quantize(values, tables.multipliers.data(), tables.offsets.data(), count,
                            Advance(results, i));
        } else if (!kernels_.quantize_and_check({values, tables.multipliers.data(),
                                                 tables.offsets.data(), tables.lows.data(),
                                                 tables.highs.data(), period, count,
                                                 Advance(results, i)})) {
          is_within.store(false, std::memory_order_relaxed);
        }
      }
    });
    return is_within;
  }

  const Kernels& kernels_;
  OutputFormat format_;
  ChannelValues multiplier_, offset_;
  InputBounds bounds_;
};

class Dequantize : public Layer {
 public:
  explicit Dequantize(const LayerSource& source) : kernels_(source.kernels) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kCodes, Role::kQuantization});
    output = {DataType::kFloat, inputs[0]->shape};
    return {[this, inputs, &output](const Workers& workers) {
      const Quantization from = Quantization::Read(*inputs[1]);
      ForEachRange(workers, output.Size(), 1, [&](int64_t i, int64_t end, uint8_t*) {
        kernels_.rescale({inputs[0]->As<uint8_t>() + i, from.zero_point, from.scale}, 0, end - i,
                         {output.As<float>() + i, ActivationFormat::kFloats, -INFINITY, INFINITY});
      });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  const Kernels& kernels_;
};

Range FiniteRange(const float* values, int64_t count) {
  Range range = {0, 0};
  for (int64_t i = 0; i < count; ++i) {
    if (!std::isfinite(values[i])) continue;
    range = {std::min(range.low, values[i]), std::max(range.high, values[i])};
  }
  return range;
}

// Finds the quantization that spans a tensor's finite values, or with `per_sample` one for each
// sample.
class FindQuantization : public Layer {
 public:
  explicit FindQuantization(const LayerSource& source)
      : kernels_(source.kernels), per_sample_(source.node.BoolOr("per_sample", false)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats});
    const Tensor& input = *inputs[0];
    const int64_t samples = per_sample_ ? input.Samples() : 1;
    output = {DataType::kFloat, per_sample_ ? Shape{samples, 2} : Shape{2}};
    if (output.Size() == 0) return {};
    const int64_t length = input.Size() / samples;
    return {[this, samples, length, &input, &output](const Workers& workers) {
      for (int64_t i = 0; i < samples; ++i) {
        const float* values = input.As<float>() + i * length;
        Range range = FindRange(kernels_, workers, values, length);
        if (std::isnan(range.high)) range = FiniteRange(values, length);
        const Quantization found = Quantization::Spanning(range.low, range.high);
        output.As<float>()[2 * i] = found.scale;
        output.As<float>()[2 * i + 1] = found.zero_point;
      }
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return per_sample_; }

 private:
  const Kernels& kernels_;
  bool per_sample_;
};

}  // namespace

std::unique_ptr<Layer> MakeQuantize(const LayerSource& source) {
  return std::make_unique<Quantize>(source);
}

std::unique_ptr<Layer> MakeDequantize(const LayerSource& source) {
  return std::make_unique<Dequantize>(source);
}

std::unique_ptr<Layer> MakeFindQuantization(const LayerSource& source) {
  return std::make_unique<FindQuantization>(source);
}

}  // namespace graphpress
