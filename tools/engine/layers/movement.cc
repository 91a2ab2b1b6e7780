// Concat, Pad and Reshape: layers that move values in order.

#include "tools/engine/layers/copying.h"
#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/operands.h"

namespace graphpress {
namespace {

// Inputs: N tensors, their N quantizations, and the output's.
class Concat : public Layer {
 public:
  explicit Concat(const LayerSource& source)
      : kernels_(source.kernels), format_(source.node), axis_(source.node.Int("axis")) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const size_t count = std::max<size_t>(inputs.size() / 2, 1);
    std::vector<Role> roles(count, Role::kCodes);
    roles.resize(2 * count + 1, Role::kQuantization);
    CheckInputs(inputs, roles);
    Shape shape = inputs[0]->shape;
    const int axis = CheckAxis(axis_, shape);
    std::vector<Part> parts;
    int64_t joined = 0;
    for (size_t i = 0; i < count; ++i) {
      const Shape& part = inputs[i]->shape;
      if (part.size() == shape.size()) shape[axis] = part[axis];
      Require(part == shape, "shapes ", inputs[0]->shape, " and ", part, " differ off axis ", axis);
      joined += part[axis];
      parts.push_back(
          {inputs[i], inputs[count + i], ElementCount({part.begin() + axis, part.end()})});
    }
    shape[axis] = joined;
    output = {format_.TypeOf(output), shape};
    const int64_t rows = ElementCount({shape.begin(), shape.begin() + axis});
    return {
        [this, parts, rows, quantization = inputs.back(), &output](const Workers& workers) mutable {
          for (Part& part : parts) part.from = Quantization::Read(*part.quantization);
          Run(workers, parts, rows, Quantization::Read(*quantization), output);
        },
        (kElementsPerTask + kLeastLongRow) * sizeof(float)};
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return CheckAxis(axis_, inputs[0]->shape) > 0;
  }

 private:
  // Shorter rows are rescaled together, since a call for each would cost more than a copy.
  static constexpr int64_t kLeastLongRow = 192;

  struct Part {
    const Tensor* codes;
    const Tensor* quantization;
    int64_t row_length;
    Quantization from = {};
  };

  void Run(const Workers& workers, const std::vector<Part>& parts, int64_t rows,
           const Quantization& to, const Tensor& output) const {
    const Output results = format_.For(output, to);
    const int64_t row_length = output.Size() / rows;
    ForEachRange(workers, rows, row_length, [&](int64_t first, int64_t end, uint8_t* scratch) {
      Output place = Advance(results, first * row_length);
      for (const Part& part : parts) {
        if (part.row_length) Place(part, first, end - first, to, place, row_length, scratch);
        place = Advance(place, part.row_length);
      }
    });
  }

  void Place(const Part& part, int64_t first, int64_t rows, const Quantization& to, Output place,
             int64_t stride, uint8_t* scratch) const {
    const int64_t length = part.row_length,
                  bytes = place.format == ActivationFormat::kCodes ? 1 : sizeof(float);
    Operand codes = {part.codes->As<uint8_t>() + first * length, part.from.zero_point,
                     part.from.scale / to.scale};
    const bool rescales = !(part.from == to && place.format == ActivationFormat::kCodes);
    if (rescales && length >= kLeastLongRow) {
      for (; rows > 0; --rows, codes.codes += length, place = Advance(place, stride)) {
        kernels_.rescale(codes, to.zero_point, length, place);
      }
      return;
    }
    if (rescales)
      kernels_.rescale(codes, to.zero_point, rows * length,
                       {scratch, place.format, place.low, place.high});
    CopyRows(rescales ? scratch : codes.codes, length * bytes, rows,
             static_cast<uint8_t*>(place.data), stride * bytes);
  }

  const Kernels& kernels_;
  OutputFormat format_;
  int64_t axis_;
};

// Pads with zero: with its code, if a quantization follows the input.
class Pad : public Layer {
 public:
  explicit Pad(const LayerSource& source) : paddings_(source.node.Ints("paddings")) {
    for (int64_t padding : paddings_) {
      Require(padding >= 0 && padding <= kMaxElements, "a padding cannot be ", padding);
    }
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const bool is_coded = inputs.size() != 1;
    if (is_coded) CheckInputs(inputs, {Role::kCodes, Role::kQuantization});
    Shape from = inputs[0]->shape, to = from, before;
    Require(paddings_.size() == 2 * from.size(), "paddings ", paddings_,
            " are not two for each axis of ", from);
    for (size_t axis = 0; axis < from.size(); ++axis) {
      before.push_back(paddings_[2 * axis]);
      to[axis] += paddings_[2 * axis] + paddings_[2 * axis + 1];
    }
    output = {inputs[0]->type, to};
    if (output.Size() == 0) return {};

    // A row is the last padded axis and all after it, in bytes.
    Row row = {0, ElementBytes(output.type), ElementBytes(output.type)};
    while (!from.empty() && row.from == row.to) {
      row = {before.back() * row.to, from.back() * row.to, to.back() * row.to};
      from.pop_back(), to.pop_back(), before.pop_back();
    }
    if (from.empty()) from = to = {1}, before = {0};
    return {[inputs, is_coded, from, to, before, row, &output](const Workers& workers) {
      const uint8_t zero = is_coded ? Quantization::Read(*inputs[1]).zero_point : 0;
      ForEachRange(workers, ElementCount(to), row.to, [&](int64_t i, int64_t end, uint8_t*) {
        // Rows may be one pixel each, so all those along the last axis are copied together.
        for (int64_t count; i < end; i += count) {
          const int64_t x = i % to.back(), skipped = std::max<int64_t>(before.back() - x, 0);
          count = std::min(end - i, to.back() - x);
          uint8_t* place = output.As<uint8_t>() + i * row.to;
          std::memset(place, zero, count * row.to);
          const int64_t copied = std::min(count, before.back() + from.back() - x) - skipped;
          const int64_t source = copied > 0 ? SourceRow(i + skipped, from, to, before) : -1;
          if (source < 0) continue;
          CopyRows(inputs[0]->As<uint8_t>() + source * row.from, row.from, copied,
                   place + skipped * row.to + row.before, row.to);
        }
      });
    }};
  }

  bool KeepsSamplesApart(const Inputs&) const override {
    return !paddings_.empty() && !paddings_[0] && !paddings_[1];
  }

 private:
  struct Row {
    int64_t before, from, to;
  };

  // The input row that an output row holds, or -1 if it is all padding.
  static int64_t SourceRow(int64_t row, const Shape& from, const Shape& to, const Shape& before) {
    int64_t source = 0, stride = 1;
    for (size_t axis = to.size(); axis-- > 0; row /= to[axis], stride *= from[axis]) {
      const int64_t index = row % to[axis] - before[axis];
      if (index < 0 || index >= from[axis]) return -1;
      source += index * stride;
    }
    return source;
  }

  std::vector<int64_t> paddings_;
};

// The shape is that of the axes after the first `kept_axes`.
class Reshape : public Layer {
 public:
  explicit Reshape(const LayerSource& source) : kept_axes_(source.node.IntOr("kept_axes", 0)) {
    CheckType(*source.constants[0], DataType::kInt32, "the shape");
    Require(source.constants[0]->Size() <= int64_t{kMaxRank}, "the shape has too many axes");
    const std::vector<int32_t> sizes = CopyValues<int32_t>(*source.constants[0]);
    shape_.assign(sizes.begin(), sizes.end());
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    CheckInputs(inputs, {Role::kAny});
    const Tensor& input = *inputs[0];
    Require(kept_axes_ >= 0 && kept_axes_ <= static_cast<int64_t>(input.shape.size()), "shape ",
            input.shape, " cannot keep ", kept_axes_, " axes");
    const auto rest = input.shape.begin() + kept_axes_;
    output = {input.type, shape_};
    const auto inferred = std::find(output.shape.begin(), output.shape.end(), -1);
    if (inferred != output.shape.end()) {
      *inferred = 1;
      *inferred = ElementCount({rest, input.shape.end()}) / std::max<int64_t>(output.Size(), 1);
    }
    output.shape.insert(output.shape.begin(), input.shape.begin(), rest);
    Require(output.Size() == input.Size(), "shape ", input.shape, " cannot become ", shape_);
    return Unchanged(input, output);
  }

  bool KeepsSamplesApart(const Inputs&) const override {
    return kept_axes_ > 0 || (!shape_.empty() && shape_[0] == -1);
  }
  bool OnlyReshapes() const override { return true; }

 private:
  int64_t kept_axes_;
  Shape shape_;
};

}  // namespace

std::unique_ptr<Layer> MakeConcat(const LayerSource& source) {
  return std::make_unique<Concat>(source);
}

std::unique_ptr<Layer> MakePad(const LayerSource& source) { return std::make_unique<Pad>(source); }

std::unique_ptr<Layer> MakeReshape(const LayerSource& source) {
  return std::make_unique<Reshape>(source);
}

}  // namespace graphpress
