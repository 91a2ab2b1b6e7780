#include "tools/engine/layers/rearrangement.h"

#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/transposition.h"

namespace graphpress {
namespace {

// Two copies of a fixed size, from a run's start and to its end, spare the call to memcpy. A run
// has at least kBytes, and fewer than twice as many. 0 is for any size.
template <size_t kBytes>
void CopyRuns(const char* from, const Table<int32_t>& offsets, int element_bytes, size_t run_bytes,
              char* to) {
  const size_t first = kBytes ? kBytes : run_bytes, rest = run_bytes - first;
  for (const ptrdiff_t offset : offsets) {
    const char* run = from + offset * element_bytes;
    std::memcpy(to, run, first);
    if (rest) std::memcpy(to + rest, run + rest, kBytes);
    to += run_bytes;
  }
}

template <size_t kBytes = 64>
auto CopierOf(size_t run_bytes) {
  if constexpr (kBytes > 1) {
    if (run_bytes < kBytes) return CopierOf<kBytes / 2>(run_bytes);
  }
  return run_bytes / kBytes == 1 ? CopyRuns<kBytes> : CopyRuns<0>;
}

void CheckRank(const Shape& values, const Shape& shape, const char* name) {
  Require(values.size() == shape.size(), name, " ", values,
          " does not have one value for each axis of ", shape);
}

class Transpose : public Rearrangement {
 public:
  explicit Transpose(const LayerSource& source) : order_(ReadPermutation(source.node, "perm")) {}

  bool KeepsSamplesApart(const Inputs&) const override { return !order_.empty() && order_[0] == 0; }
  std::vector<int> AxesBehind(const Inputs&, int, int axis) const override {
    return {int(order_[axis])};
  }

 private:
  Shape OutputShape(const Shape& input) const override {
    CheckRank(order_, input, "perm");
    Shape shape;
    for (int64_t axis : order_) shape.push_back(input[axis]);
    return shape;
  }

  std::vector<Offsets> Axes(const Shape& input, const Shape&) const override {
    std::vector<Offsets> axes;
    for (int64_t axis : order_) axes.push_back(Offsets(input[axis], Strides(input)[axis]));
    return axes;
  }

  Shape order_;
};

// As Python's begin:end:stride on each axis, with a positive stride.
class Slice : public Rearrangement {
 public:
  explicit Slice(const LayerSource& source)
      : begin_(source.node.Ints("begin")),
        end_(source.node.Ints("end")),
        steps_(source.node.Ints("strides")) {
    for (int64_t step : steps_)
      Require(step > 0 && step <= kMaxElements, "a stride cannot be ", step);
  }

  bool KeepsSamplesApart(const Inputs&) const override {
    return !begin_.empty() && begin_[0] == 0 && end_[0] >= kMaxElements && steps_[0] == 1;
  }

  std::vector<int> AxesBehind(const Inputs& inputs, int, int axis) const override {
    const bool is_whole =
        !begin_[axis] && end_[axis] >= inputs[0]->shape[axis] && steps_[axis] == 1;
    return std::vector<int>(is_whole, axis);
  }

  std::optional<Span> SpanCopied(const Shape& input) const override {
    const Shape output = OutputShape(input);
    const auto [in, out] = std::mismatch(input.begin(), input.end(), output.begin());
    const size_t axis = in - input.begin();
    if (in == input.end() || steps_[axis] != 1 || !std::equal(in + 1, input.end(), out + 1))
      return {};
    return Span{*in, Strides(input)[axis], Within(begin_[axis], *in), *out};
  }

 private:
  static int64_t Within(int64_t index, int64_t size) {
    return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
  }

  Shape OutputShape(const Shape& input) const override {
    CheckRank(begin_, input, "begin"), CheckRank(end_, input, "end"),
        CheckRank(steps_, input, "strides");
    Shape shape;
    for (size_t i = 0; i < input.size(); ++i) {
      const int64_t length = Within(end_[i], input[i]) - Within(begin_[i], input[i]);
      shape.push_back(DivideUp(std::max<int64_t>(length, 0), steps_[i]));
    }
    return shape;
  }

  std::vector<Offsets> Axes(const Shape& input, const Shape& output) const override {
    std::vector<Offsets> axes;
    for (const int64_t stride : Strides(input)) {
      const size_t i = axes.size();
      axes.push_back(Offsets(output[i], stride * steps_[i], stride * Within(begin_[i], input[i])));
    }
    return axes;
  }

  Shape begin_, end_, steps_;
};

class Tile : public Rearrangement {
 public:
  explicit Tile(const LayerSource& source) : multiples_(source.node.Ints("multiples")) {
    ElementCount(multiples_);
  }

  bool KeepsSamplesApart(const Inputs&) const override {
    return !multiples_.empty() && multiples_[0] == 1;
  }

 private:
  Shape OutputShape(const Shape& input) const override {
    CheckRank(multiples_, input, "multiples");
    Shape shape = input;
    for (size_t i = 0; i < shape.size(); ++i) shape[i] *= multiples_[i];
    return shape;
  }

  std::vector<Offsets> Axes(const Shape& input, const Shape&) const override {
    std::vector<Offsets> axes;
    for (size_t i = 0; i < input.size(); ++i) {
      axes.insert(axes.end(), {Offsets(multiples_[i], 0), Offsets(input[i], Strides(input)[i])});
    }
    return axes;
  }

  Shape multiples_;
};

class DepthToSpace : public Rearrangement {
 public:
  explicit DepthToSpace(const LayerSource& source) : block_(source.node.Int("block_size")) {
    Require(ElementCount({block_, block_}) > 0, "block_size must be positive");
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  Shape OutputShape(const Shape& input) const override {
    Require(input.size() == 4 && input[3] % (block_ * block_) == 0, "shape ", input,
            " is not an image whose channels fill blocks of ", block_);
    return {input[0], input[1] * block_, input[2] * block_, input[3] / (block_ * block_)};
  }

  std::vector<Offsets> Axes(const Shape& input, const Shape&) const override {
    const int64_t run = input[3] / block_;
    return {Offsets(input[0] * input[1], input[2] * input[3]), Offsets(block_, run),
            Offsets(input[2], input[3]), Offsets(run, 1)};
  }

  int64_t block_;
};

}  // namespace

bool Offsets::AreSpacedBy(int64_t stride) const {
  for (int64_t i = 1; i < (listed_.empty() ? std::min<int64_t>(count_, 2) : count_); ++i) {
    if ((*this)[i] - (*this)[i - 1] != stride) return false;
  }
  return true;
}

Shape Rearrangement::Strides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis-- > 1;) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Execution Rearrangement::Prepare(const Inputs& inputs, Tensor& output, int) const {
  CheckInputs(inputs, {Role::kAny});
  const Tensor& input = *inputs[0];
  output = {input.type, OutputShape(input.shape)};
  if (output.Size() == 0) return {};
  std::vector<Offsets> axes = Axes(input.shape, output.shape);

  // The last axes that lie together in the input are one run. A row lists enough runs to repay
  // finding its place.
  constexpr int64_t kLeastRuns = 32, kMostRuns = 1 << 22;
  int64_t run = 1;
  Table<int32_t> row = {0};
  for (; !axes.empty() && axes.back().AreSpacedBy(run); axes.pop_back()) {
    row[0] += axes.back()[0];
    run *= axes.back().size();
  }
  if (axes.empty() && run == input.Size() && row[0] == 0) return Unchanged(input, output);
  // Single elements move faster in blocks, if an earlier axis is the one that lies together.
  const auto can_turn = [&](const Offsets& axis, int64_t columns) {
    return run == 1 && SuitsTransposition(ElementBytes(input.type), axis.size(), columns) &&
           axis.AreSpacedBy(1);
  };
  const auto may_turn_later = [&](const Offsets& axis) { return can_turn(axis, kMostRuns); };
  for (int64_t runs = 1; !axes.empty(); axes.pop_back()) {
    const Offsets& outer = axes.back();
    if (can_turn(outer, runs)) return Transposition(axes, std::move(row), input, output);
    const bool is_enough = (runs >= kLeastRuns || runs * run >= 1024) &&
                           std::none_of(axes.begin(), axes.end(), may_turn_later);
    if (is_enough || runs * outer.size() > kMostRuns) break;
    Table<int32_t> longer(runs * outer.size());
    for (size_t i = 0; i < longer.size(); ++i) longer[i] = outer[i / runs] + row[i % runs];
    row = std::move(longer);
    runs = row.size();
  }
  return {[axes = std::move(axes), row = std::move(row), run, &input,
           &output](const Workers& workers) {
    const int64_t bytes = ElementBytes(input.type), length = run * row.size();
    const auto copy = CopierOf(run * bytes);
    ForEachRange(workers, output.Size() / length, length, [&](int64_t i, int64_t end, uint8_t*) {
      for (; i < end; ++i) {
        copy(input.As<char>() + PlaceOf(axes, i) * bytes, row, bytes, run * bytes,
             output.As<char>() + i * length * bytes);
      }
    });
  }};
}

std::unique_ptr<Layer> MakeTranspose(const LayerSource& source) {
  return std::make_unique<Transpose>(source);
}

std::unique_ptr<Layer> MakeSlice(const LayerSource& source) {
  return std::make_unique<Slice>(source);
}

std::unique_ptr<Layer> MakeTile(const LayerSource& source) {
  return std::make_unique<Tile>(source);
}

std::unique_ptr<Layer> MakeDepthToSpace(const LayerSource& source) {
  return std::make_unique<DepthToSpace>(source);
}

}  // namespace graphpress
