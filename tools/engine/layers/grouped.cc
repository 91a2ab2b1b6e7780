// The layers whose weights are in groups: a dense layer, and a lookup in the same format.

#include <array>

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/numbers.h"
#include "tools/engine/layers/operands.h"
#include "tools/engine/threads/cache_lines.h"
#include "tools/kernels/groups.h"
#include "tools/kernels/weight_pages.h"

namespace graphpress {
namespace {

// One value for each of `count` places, and zeros up to `padded`.
Table<float> Spread(const ChannelValues& values, int64_t count, int64_t padded) {
  values.Check({count});
  Table<float> spread(padded);
  for (int64_t i = 0; i < count; ++i) spread[i] = values[i];
  return spread;
}

// The first three constants of both layers. Layers that name the same Consts share their memory.
struct GroupedWeights {
  explicit GroupedWeights(const LayerSource& source) {
    const Shape shape = source.node.Ints("shape");
    Require(shape.size() == 2 && ElementCount(shape) > 0,
            "shape must be the inputs and the outputs, not ", shape);
    const int64_t given_bits = source.node.Int("bits");
    Require((given_bits >= 4 && given_bits <= 6) || given_bits == 8,
            "bits must be 4, 5, 6 or 8, not ", given_bits);
    inputs = shape[0], outputs = shape[1], bits = given_bits;
    groups = DivideUp(inputs, kGroupInputs), panels = DivideUp(outputs, kBlockChannels);
    blocks = static_cast<const uint8_t*>(
        Keep(source, 0, "the filter", DataType::kUint8, bits * kBlockBytesPerBit));
    scales = static_cast<const uint16_t*>(
        Keep(source, 1, "filter_scales", DataType::kBfloat16, kBlockChannels));
    constexpr uint16_t kExponent = 0x7f80;
    Require(std::none_of(scales, scales + source.constants[1]->Size(),
                         [](uint16_t scale) { return (scale & kExponent) == kExponent; }),
            "filter_scales holds NaN or infinity");
    multipliers = Spread(ChannelValues(*source.constants[2], "input_multipliers"), inputs,
                         int64_t{groups} * kGroupInputs);
  }

  const uint8_t* BlockAt(int64_t panel, int group = 0) const {
    return blocks + (panel * groups + group) * bits * kBlockBytesPerBit;
  }
  const uint16_t* ScalesAt(int64_t panel, int group = 0) const {
    return scales + (panel * groups + group) * kBlockChannels;
  }

  int inputs, outputs, bits, groups, panels;
  const uint8_t* blocks;
  const uint16_t* scales;
  Table<float> multipliers;

 private:
  const void* Keep(const LayerSource& source, int index, const char* name, DataType type,
                   int per_block) {
    const Tensor& tensor = *source.constants[index];
    CheckType(tensor, type, name);
    const Shape wanted = {panels, groups, per_block};
    Require(tensor.shape == wanted, name, " must have shape ", wanted, ", not ", tensor.shape);
    owners_[index] = source.shared_copy ? source.shared_copy(index)
                                        : WeightPages().Copy(tensor.data, tensor.Bytes());
    return owners_[index].get();
  }

  std::shared_ptr<const void> owners_[2];
};

class GroupMatMul : public Layer {
 public:
  explicit GroupMatMul(const LayerSource& source)
      : kernels_(source.kernels),
        weights_(source),
        format_(source.node, Activations::kAll),
        offsets_(Spread(ChannelValues(*source.constants[3], "input_offsets"), weights_.inputs,
                        weights_.multipliers.size())),
        bias_(ChannelValues(*source.constants[4], "bias"), weights_.outputs),
        slopes_(format_.slopes(), weights_.outputs),
        gains_(format_.gains(), weights_.outputs) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kFloats});
    const Tensor& input = *inputs[0];
    Require(!input.shape.empty() && input.shape.back() == weights_.inputs, "the filter takes ",
            weights_.inputs, " channels, but the input has shape ", input.shape);
    output = {DataType::kFloat, input.shape};
    output.shape.back() = weights_.outputs;
    const int64_t rows = output.Size() / weights_.outputs;
    const auto run = [this, &input, &output](const Workers& workers, int64_t first, int64_t count) {
      for (int64_t some; count > 0; first += some, count -= some) {
        some = std::min(count, RoundUp(DivideUp(count, DivideUp(count, kMostRows)), kTileRows));
        RunRows(workers, input.As<float>() + first * weights_.inputs, some,
                Advance(format_.For(output, {1, 0}), first * weights_.outputs));
      }
    };
    Execution execution = {
        [=](const Workers& workers) { run(workers, 0, rows); },
        kTotalsBytes + std::min(rows, kMostRows) * weights_.groups * uint64_t{sizeof(RoundedGroup)},
        output.Size() * weights_.inputs};
    execution.run_within = [=](const Workers& workers, const TokenRanges& ranges) {
      ranges.ForEachRun(rows, 0, ranges.Count(rows),
                        [&](int64_t first, int64_t count) { run(workers, first, count); });
    };
    return execution;
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }
  int64_t WeightBytes() const override {
    return weights_.BlockAt(weights_.panels) - weights_.blocks;
  }
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    return AxesBehindRows(inputs, rank, axis);
  }

 private:
  // So many rounded rows stay in the second-level cache, and a task's totals in the first.
  static constexpr int64_t kMostRows = 128, kTileRows = 8, kTotalsBytes = 16 << 10;
  static constexpr int64_t kFirstWeightBytes = 3 << 10;  // The kernel fetches the others ahead.
  static constexpr int kChunk = 256;                     // The channels that are finished at once.
  static constexpr int kLeastTaskWork = 32 << 10, kLeastBandRows = 24;

  static constexpr auto kOnes = [] {
    std::array<float, kChunk + kOverreadBytes> ones = {};
    for (float& each : ones) each = 1;
    return ones;
  }();

  // A factor of each output channel. If all are the same, one chunk serves.
  class Factors {
   public:
    Factors(const ChannelValues& values, int outputs) : step_(values.size() > 1) {
      values.Check({outputs});
      const int count = step_ ? outputs : kChunk;
      values_ = Spread(values, count, count + kOverreadBytes);
    }
    const float* From(int channel) const { return values_.data() + channel * step_; }
    int64_t BytesOf(int channels) const { return (step_ ? channels : kChunk) * sizeof(float); }

   private:
    int step_;
    Table<float> values_;
  };

  // The rounded rows lie in the first thread's scratch memory. If there are enough, each thread
  // starts on a band of its own, so that rows need not move between cores from layer to layer.
  void RunRows(const Workers& workers, const float* input, int rows, const Output& output) const {
    RoundedGroup* rounded = reinterpret_cast<RoundedGroup*>(workers.scratch + kTotalsBytes);
    const int wanted_bands = std::clamp(rows / kLeastBandRows, 1, workers.threads);
    const int band = std::min<int>(RoundUp(DivideUp(rows, wanted_bands), kTileRows), rows);
    const int bands = DivideUp(rows, band);
    // A token's weights push even the smallest tables out of the caches.
    FetchSoon(weights_.multipliers.data(), weights_.inputs * sizeof(float));
    FetchSoon(offsets_.data(), weights_.inputs * sizeof(float));
    FetchSoon(weights_.blocks, std::min(WeightBytes(), kFirstWeightBytes));
    ForEachRange(workers, rows, 4 * int64_t{weights_.inputs}, [&](int row, int end, uint8_t*) {
      for (; row < end; ++row) {
        const int top = row - row % band;
        kernels_.groups.round({input + ptrdiff_t{row} * weights_.inputs, weights_.inputs,
                               weights_.multipliers.data(), offsets_.data(), weights_.bits,
                               rounded + ptrdiff_t{top} * weights_.groups + (row - top),
                               std::min(band, rows - top)});
      }
    });
    const int64_t panels = weights_.panels;
    const int64_t work = int64_t{band} * weights_.inputs * weights_.outputs;
    const int64_t sharers =
        std::clamp<int64_t>(work / kLeastTaskWork, 1, DivideUp(workers.threads, bands));
    const int64_t most_panels = kTotalsBytes / (sizeof(float) * kBlockChannels * band);
    const int64_t cuts = std::min(RoundUp(DivideUp(panels, most_panels), sharers), panels);
    workers.ForEach(bands * cuts, [&](int task, uint8_t* scratch) {
      const int top = task / cuts * band, height = std::min(band, rows - top), cut = task % cuts;
      const int first = panels * cut / cuts, count = panels * (cut + 1) / cuts - first;
      float* totals = reinterpret_cast<float*>(scratch);
      const int end = std::min((first + count) * kBlockChannels, weights_.outputs);
      FetchSoon(bias_.From(first * kBlockChannels), bias_.BytesOf(end - first * kBlockChannels));
      kernels_.groups.multiply({rounded + ptrdiff_t{top} * weights_.groups, weights_.groups, height,
                                count, weights_.bits, weights_.BlockAt(first),
                                weights_.ScalesAt(first), totals});
      for (int row = top; row < top + height; ++row, totals += count * kBlockChannels) {
        Finish(totals, first * kBlockChannels, end,
               Advance(output, ptrdiff_t{row} * weights_.outputs));
      }
    });
  }

  void Finish(const float* totals, int first, int end, const Output& row) const {
    for (; first < end; first += kChunk, totals += kChunk) {
      kernels_.activate({totals, ActivationFormat::kFloats, kOnes.data(), bias_.From(first),
                         Nonlinearity{format_.curve(), slopes_.From(first), gains_.From(first), 0},
                         std::min(end - first, kChunk), Advance(row, first)});
    }
  }

  const Kernels& kernels_;
  GroupedWeights weights_;
  OutputFormat format_;
  Table<float> offsets_;
  Factors bias_, slopes_, gains_;
};

// A row of the table is one output channel of the weights.
class GroupEmbedding : public Layer {
 public:
  explicit GroupEmbedding(const LayerSource& source) : weights_(source) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = LookedUpRows(inputs, weights_.inputs);
    const Tensor& ids = *inputs[0];
    return {[this, &ids, &output](const Workers& workers) {
      CheckIds(ids, weights_.outputs);
      ForEachRange(workers, ids.Size(), 4 * int64_t{weights_.inputs},
                   [&](int64_t i, int64_t end, uint8_t*) {
                     for (; i < end; ++i) {
                       Decode(IntAt(ids, i), output.As<float>() + i * weights_.inputs);
                     }
                   });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  void Decode(int id, float* row) const {
    const int panel = id / kBlockChannels, channel = id % kBlockChannels;
    for (int group = 0; group < weights_.groups; ++group) {
      int8_t codes[kGroupInputs];
      ReadGroupCodes(weights_.BlockAt(panel, group), weights_.bits, channel, codes);
      float values[kGroupInputs];
      std::copy_n(codes, kGroupInputs, values);
      RotateGroup(values);
      const float scale = FromBfloat16(weights_.ScalesAt(panel, group)[channel]);
      const int first = group * kGroupInputs;
      for (int i = 0; i < std::min(weights_.inputs - first, kGroupInputs); ++i) {
        row[first + i] = values[i] * scale * weights_.multipliers[first + i];
      }
    }
  }

  GroupedWeights weights_;
};

}  // namespace

std::unique_ptr<Layer> MakeGroupMatMul(const LayerSource& source) {
  return std::make_unique<GroupMatMul>(source);
}

std::unique_ptr<Layer> MakeGroupEmbedding(const LayerSource& source) {
  return std::make_unique<GroupEmbedding>(source);
}

}  // namespace graphpress
