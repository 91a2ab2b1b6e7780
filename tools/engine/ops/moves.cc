// The ops that reshape, join, pad, repeat and reorder tensors of any type.

#include "tools/engine/layers/copying.h"
#include "tools/engine/ops/translation.h"

namespace graphpress {
namespace {

Shape WithAxis(Shape shape, int64_t axis) {
  shape.insert(shape.begin() + CheckAxis(axis, Shape(shape.size() + 1, 1)), 1);
  return shape;
}

Values Squeeze(const Translation& t) {
  const Shape listed = t.node.IntsIfAny("squeeze_dims");
  Shape shape = t.ShapeOf(0);
  if (listed.empty()) std::replace(shape.begin(), shape.end(), 1, -1);
  for (int64_t axis : listed) {
    int64_t& size = shape[CheckAxis(axis, shape)];
    Require(std::abs(size) == 1, "axis ", axis, " of ", t.ShapeOf(0), " is not of size 1");
    size = -1;
  }
  shape.erase(std::remove(shape.begin(), shape.end(), -1), shape.end());
  return {t.Reshaped(t[0], shape)};
}

// A concatenation of whole inputs, one after another.
class Sequence : public Layer {
 public:
  explicit Sequence(const Tensor& result) : result_(result) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    output = result_;
    Execution execution = {[inputs, &output](const Workers& workers) {
      char* to = output.As<char>();
      for (const Tensor* input : inputs) CopyUnlessThere(workers, *input, to), to += input->Bytes();
    }};
    execution.joins_inputs = true;
    return execution;
  }

 private:
  Tensor result_;
};

Values Joined(const Translation& t, const Values& parts, int64_t any_axis) {
  Require(!parts.empty(), "it has too few inputs");
  Tensor result = {parts[0]->tensor.type, parts[0]->tensor.shape};
  const int axis = CheckAxis(any_axis, result.shape);
  int64_t joined = 0;
  for (const Value* part : parts) {
    const Shape& shape = part->tensor.shape;
    CheckType(part->tensor, result.type, "each part");
    if (shape.size() == result.shape.size()) result.shape[axis] = shape[axis];
    Require(shape == result.shape, "shapes ", parts[0]->tensor.shape, " and ", shape,
            " differ off axis ", axis);
    joined += shape[axis];
  }
  result.shape[axis] = joined;
  const int64_t rows = ElementCount({result.shape.begin(), result.shape.begin() + axis});
  if (rows == 1) return {t.Add(std::make_shared<Sequence>(result), parts)};
  std::vector<size_t> lengths;
  for (const Value* part : parts) lengths.push_back(rows ? part->tensor.Bytes() / rows : 0);
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers& workers) {
    const size_t length = output.Bytes() / rows;
    // The parts share cache lines, which should stay in the first-level cache between them.
    const int64_t at_once = DivideUp(8 << 10, length);
    ForEachRange(workers, rows, output.Size() / rows, [&](int64_t row, int64_t end, uint8_t*) {
      for (; row < end; row += at_once) {
        uint8_t* to = output.As<uint8_t>() + row * length;
        for (size_t i = 0; i < inputs.size(); to += lengths[i++]) {
          CopyRows(inputs[i]->As<uint8_t>() + row * lengths[i], lengths[i],
                   std::min(end - row, at_once), to, length);
        }
      }
    });
  };
  return {t.Compute(result, parts, work)};
}

Values Concat(const Translation& t) {
  const int64_t axis = t.Int(t.inputs.size() - 1);
  return Joined(t, {t.inputs.begin(), t.inputs.end() - 1}, axis);
}

Values Pack(const Translation& t) {
  const int64_t axis = t.node.IntOr("axis", 0);
  Values parts;
  for (Value* part : t.inputs)
    parts.push_back(t.Reshaped(part, WithAxis(part->tensor.shape, axis)));
  return Joined(t, parts, axis);
}

Values OldConcat(const Translation& t) {
  const int64_t axis = t.Int(0);
  return Joined(t, {t.inputs.begin() + 1, t.inputs.end()}, axis);
}

Values PadWithValue(const Translation& t) {
  const Shape paddings = t.Ints(1);
  Value* zero_padded = t.Padded(t[0], paddings);  // This checks the paddings.
  if (t[2]->constant && !(Only(t.TypeOf(2)) & kComplexes) && t.Real(2) == 0) return {zero_padded};
  Shape starts;
  for (size_t i = 0; i < paddings.size(); i += 2) starts.push_back(paddings[i]);
  return {t.Apply("XlaDynamicUpdateSlice",
                  {t.Broadcasted(t[2], zero_padded->tensor.shape), t[0], t.IntList(starts)})};
}

Values Transpose(const Translation& t) {
  Shape order = t.Ints(1);
  for (int64_t& axis : order) axis = CheckAxis(axis, t.ShapeOf(0));
  return {t.Transposed(t[0], order)};
}

bool HasChannelsFirst(const Translation& t) {
  return t.node.StringOr("data_format", "NHWC") == "NCHW";
}

Values DepthToSpace(const Translation& t) {
  if (!HasChannelsFirst(t)) return {t.Reuse("Int8DepthToSpace", t.node, {t[0]})};
  return {t.Transposed(t.Reuse("Int8DepthToSpace", t.node, {t.Transposed(t[0], {0, 2, 3, 1})}),
                       {0, 3, 1, 2})};
}

Values SpaceToDepth(const Translation& t) {
  Value* image = HasChannelsFirst(t) ? t.Transposed(t[0], {0, 2, 3, 1}) : t[0];
  const Shape& shape = image->tensor.shape;
  const int64_t block = t.node.Int("block_size");
  Require(shape.size() == 4 && ElementCount({block, block}) > 0 && shape[1] % block == 0 &&
              shape[2] % block == 0,
          "shape ", shape, " is not an image of whole blocks of ", block);
  const int64_t rows = shape[1] / block, columns = shape[2] / block;
  image = t.Transposed(t.Reshaped(image, {shape[0] * rows, block, columns, block * shape[3]}),
                       {0, 2, 1, 3});
  image = t.Reshaped(image, {shape[0], rows, columns, block * block * shape[3]});
  return {HasChannelsFirst(t) ? t.Transposed(image, {0, 3, 1, 2}) : image};
}

// Reads the block and its margins, which it returns for every axis of the input.
Shape BlockMargins(const Translation& t, Shape& block) {
  block = t.Ints(1);
  Shape margins = Concatenated({0, 0}, t.Ints(2));
  Require(ElementCount(block) > 0 && block.size() < t.ShapeOf(0).size() &&
              margins.size() == 2 * block.size() + 2,
          "block ", block, " does not suit shape ", t.ShapeOf(0));
  margins.resize(2 * t.ShapeOf(0).size());
  return margins;
}

Values SpaceToBatch(const Translation& t) {
  Shape block;
  Value* padded = t.Padded(t[0], BlockMargins(t, block));
  Shape shape = padded->tensor.shape;
  const Shape strides = Rearrangement::Strides(shape);
  std::vector<Offsets> axes;
  for (size_t i = 0; i < block.size(); ++i) axes.emplace_back(block[i], strides[i + 1]);
  axes.emplace_back(shape[0], strides[0]);
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    const int64_t size = axis <= block.size() ? block[axis - 1] : 1;
    Require(shape[axis] % size == 0, "block ", block, " does not divide shape ",
            padded->tensor.shape);
    axes.emplace_back(shape[axis] /= size, strides[axis] * size);
  }
  shape[0] *= ElementCount(block);
  return {t.Picked(padded, axes, shape)};
}

Values BatchToSpace(const Translation& t) {
  Shape block, shape = t.ShapeOf(0);
  const Shape crops = BlockMargins(t, block), strides = Rearrangement::Strides(shape);
  Require(shape[0] % ElementCount(block) == 0, "block ", block, " does not divide the batch of ",
          shape);
  shape[0] /= ElementCount(block);
  std::vector<Offsets> axes = {{shape[0], strides[0]}};
  for (size_t axis = 1; axis < shape.size(); ++axis) {
    axes.emplace_back(shape[axis], strides[axis]);
    if (axis > block.size()) continue;
    axes.emplace_back(block[axis - 1], ElementCount(Axes(block, axis)) * shape[0] * strides[0]);
    shape[axis] *= block[axis - 1];
  }
  Value* whole = t.Picked(t[0], axes, shape);
  if (crops == Shape(crops.size())) return {whole};
  Shape starts;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t before = crops[2 * axis], after = crops[2 * axis + 1];
    Require(before >= 0 && after >= 0 && before <= shape[axis] - after,
            "it cannot crop an axis of ", shape[axis], " by ", before, " and ", after);
    starts.push_back(before);
    shape[axis] -= before + after;
  }
  return {t.Apply("Slice", {whole, t.IntList(starts), t.IntList(shape)})};
}

// For each element of a matrix, its column less its row.
Value* Diagonals(const Translation& t, int64_t rows, int64_t columns) {
  return t.Apply("Sub", {t.Counting(columns), t.Reshaped(t.Counting(rows), {rows, 1})});
}

Values BandPart(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const int64_t rows = shape[CheckAxis(-2, shape)];
  Value* diagonals = Diagonals(t, rows, shape.back());
  const auto bound = [&](int input, int sign) {
    return t.Scalar(DataType::kInt64,
                    sign * double(t.Int(input) < 0 ? kMaxElements : t.Int(input)));
  };
  Value* is_inside =
      t.Apply("Equal", {diagonals, t.Apply("ClipByValue", {diagonals, bound(1, -1), bound(2, 1)})});
  return {t.Apply("SelectV2", {is_inside, t[0], t.Scalar(t.TypeOf(0), 0)})};
}

// Bands of several diagonals are rare enough to be refused.
int64_t DiagonalNumber(const Translation& t, int input) {
  const Shape band = t.Ints(input);
  Require(!band.empty() && band[0] == band.back(), "the engine takes one diagonal, not the band ",
          band);
  return std::clamp(band[0], -kMaxElements, kMaxElements);
}

Values DiagonalOf(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const int64_t rows = shape[CheckAxis(-2, shape)], columns = shape.back(),
                k = DiagonalNumber(t, 1);
  const int64_t top = std::max<int64_t>(-k, 0), left = std::max<int64_t>(k, 0);
  const int64_t length = std::max<int64_t>(std::min(rows - top, columns - left), 0);
  const Shape batch = Axes(shape, 0, shape.size() - 2);
  return {t.Picked(
      t[0], {{ElementCount(batch), rows * columns}, {length, columns + 1, top * columns + left}},
      Concatenated(batch, {length}))};
}

// `rest` has the matrices' shape, or broadcasts to it.
Value* WithDiagonal(const Translation& t, Value* values, int64_t k, int64_t rows, int64_t columns,
                    Value* rest) {
  const Shape& shape = values->tensor.shape;
  const int64_t length = shape[CheckAxis(-1, shape)], left = std::max<int64_t>(k, 0);
  Require(length == std::min(rows + std::min<int64_t>(k, 0), columns - left), "diagonal ", k,
          " does not have ", length, " values");
  Shape paddings(2 * shape.size());
  paddings.end()[-2] = left, paddings.back() = columns - left - length;
  Value* row = t.Reshaped(t.Padded(values, paddings),
                          Concatenated(Axes(shape, 0, shape.size() - 1), {1, columns}));
  return t.Apply(
      "SelectV2",
      {t.Apply("Equal", {Diagonals(t, rows, columns), t.Scalar(DataType::kInt64, k)}), row, rest});
}

Values MatrixOfDiagonal(const Translation& t) {
  const int64_t k = DiagonalNumber(t, 1), length = t.ShapeOf(0)[CheckAxis(-1, t.ShapeOf(0))];
  const bool is_square = t.Int(2) < 0 && t.Int(3) < 0;
  const auto size = [&](int input, int64_t beyond) {
    return t.Int(input) >= 0 ? ElementCount({t.Int(input)})
                             : length + (is_square ? std::abs(k) : std::max<int64_t>(beyond, 0));
  };
  return {WithDiagonal(t, t[0], k, size(2, -k), size(3, k), t[4])};
}

Values SetDiagonal(const Translation& t) {
  const Shape& shape = t.ShapeOf(0);
  const int64_t rows = shape[CheckAxis(-2, shape)];
  return {WithDiagonal(t, t[1], DiagonalNumber(t, 2), rows, shape.back(), t[0])};
}

}  // namespace

Ops MovingOps() {
  Ops ops = {
      Op("BatchToSpaceND", BatchToSpace).Reading({1, 2}),
      Op("BroadcastTo", [](const Translation& t) { return Values{t.Broadcasted(t[0], t.Ints(1))}; })
          .Reading({1}),
      Op("Concat", OldConcat).Reading({0}),
      Op("ConcatV2", Concat).Reading({-1}),
      Op("ExpandDims",
         [](const Translation& t) {
           return Values{t.Reshaped(t[0], WithAxis(t.ShapeOf(0), t.Int(1)))};
         })
          .Reading({1}),
      Op("Fill", [](const Translation& t) { return Values{t.Broadcasted(t[1], t.Ints(0))}; })
          .Reading({0}),
      Op("MatrixBandPart", BandPart).Reading({1, 2}),
      Op("MatrixDiagPartV3", DiagonalOf).Reading({1}),
      Op("MatrixDiagV3", MatrixOfDiagonal).Reading({1, 2, 3}),
      Op("MatrixSetDiagV3", SetDiagonal).Reading({2}),
      Op("Pack", Pack),
      Op("Pad", [](const Translation& t) { return Values{t.Padded(t[0], t.Ints(1))}; })
          .Reading({1}),
      Op("PadV2", PadWithValue).Reading({1}),
      Op("Reshape", [](const Translation& t) { return Values{t.Reshaped(t[0], t.Ints(1))}; })
          .Reading({1}),
      Op("SpaceToBatchND", SpaceToBatch).Reading({1, 2}),
      Op("Squeeze", Squeeze),
      Op("Tile",
         [](const Translation& t) {
           return Values{t.Reuse("Int8Tile", Node().SetInts("multiples", t.Ints(1)), {t[0]})};
         })
          .Reading({1}),
      Op("Transpose", Transpose).Reading({1}),
  };
  for (Op op : {Op("DepthToSpace", DepthToSpace), Op("SpaceToDepth", SpaceToDepth)}) {
    op.obstacle = [](const Node& node) {
      return node.StringOr("data_format", "") == "NCHW_VECT_C" ? "its data_format" : nullptr;
    };
    ops.push_back(op);
  }
  return ops;
}

}  // namespace graphpress
