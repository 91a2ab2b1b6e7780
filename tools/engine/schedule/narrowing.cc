#include "tools/engine/schedule/narrowing.h"

#include <tuple>

#include "tools/engine/layers/rearrangement.h"

namespace graphpress {
namespace {

using Need = std::optional<Span>;  // Without a span, all of the tensor.

bool AreSame(const Need& a, const Need& b) {
  return a && b &&
         std::tie(a->length, a->stride, a->first, a->count) ==
             std::tie(b->length, b->stride, b->first, b->count);
}

// The axis that holds the span, perhaps merged with its neighbours, or -1.
int AxisOf(const Span& span, const Shape& shape) {
  const Shape strides = Rearrangement::Strides(shape);
  for (size_t i = 0; i < shape.size(); ++i) {
    if (span.stride % strides[i] == 0 && shape[i] * strides[i] % (span.length * span.stride) == 0)
      return i;
  }
  return -1;
}

Shape Narrowed(Shape shape, const Span& span) {
  int64_t& size = shape[AxisOf(span, shape)];
  size = size / span.length * span.count;
  return shape;
}

// Copies a span of its input. With none, it only reshapes.
class Take : public Rearrangement {
 public:
  Take(Shape shape, Need span) : shape_(std::move(shape)), span_(span) {}

  bool OnlyReshapes() const override { return !span_; }
  Need SpanCopied(const Shape&) const override { return span_; }

 private:
  Shape OutputShape(const Shape&) const override { return shape_; }

  std::vector<Offsets> Axes(const Shape& input, const Shape&) const override {
    const auto [length, stride, first, count] = span_.value_or(Span{1, 1, 0, 1});
    return {{ElementCount(input) / (length * stride), length * stride},
            {count, stride, first * stride},
            {stride, 1}};
  }

  Shape shape_;
  Need span_;
};

class Narrowing {
 public:
  Narrowing(Network& network, const std::vector<Tensor>& tensors)
      : network_(network), tensors_(tensors), needs_(tensors.size()), is_read_(tensors.size()) {}

  bool Run() {
    for (const Network::Fetch& fetch : network_.fetches) Read(fetch.id, {});
    std::vector<Network::Operation>& operations = network_.operations;
    std::vector<std::vector<Need>> reads(operations.size());
    std::vector<bool> is_narrow(tensors_.size());
    for (size_t i = operations.size(); i-- > 0;) {
      const Network::Operation& operation = operations[i];
      reads[i] = NarrowReads(operation);
      is_narrow[operation.output] = !reads[i].empty();
      for (size_t k = 0; k < operation.inputs.size(); ++k) {
        Read(operation.inputs[k], reads[i].empty() ? SpanSliced(operation) : reads[i][k]);
      }
    }
    if (!std::count(is_narrow.begin(), is_narrow.end(), true)) return false;

    std::vector<Network::Operation> changed;
    for (size_t i = 0; i < operations.size(); ++i) {
      Network::Operation& operation = operations[i];
      const bool is_sliced_already = reads[i].empty() && is_narrow[operation.inputs[0]];
      for (size_t k = 0; k < reads[i].size(); ++k) {
        int& id = operation.inputs[k];
        if (!reads[i][k] || is_narrow[id]) continue;
        const auto take = std::make_shared<Take>(Narrowed(ShapeOf(id), *reads[i][k]), reads[i][k]);
        changed.push_back({operation.node, take, {id}, network_.tensor_count});
        id = network_.tensor_count++;
      }
      const Shape& shape = ShapeOf(operation.output);
      if (is_sliced_already) {
        operation.layer = std::make_shared<Take>(shape, Need());
      } else if (is_narrow[operation.output] && operation.layer->OnlyReshapes()) {
        operation.layer =
            std::make_shared<Take>(Narrowed(shape, *needs_[operation.output]), Need());
      }
      changed.push_back(std::move(operation));
    }
    operations = std::move(changed);
    return true;
  }

 private:
  const Shape& ShapeOf(int id) const { return tensors_[id].shape; }

  // Codes are left whole, since whether a sample is an outlier depends on all its values.
  bool MayNarrow(int id) const {
    return tensors_[id].type != DataType::kUint8 && tensors_[id].Size() > 0;
  }

  void Read(int id, const Need& need) {
    needs_[id] = !is_read_[id] || AreSame(needs_[id], need) ? need : Need();
    is_read_[id] = true;
  }

  Need SpanSliced(const Network::Operation& operation) const {
    const int id = operation.inputs[0];
    const bool may_narrow = MayNarrow(id) && MayNarrow(operation.output);
    return may_narrow ? operation.layer->SpanCopied(ShapeOf(id)) : Need();
  }

  // What the operation needs of each input, or nothing if it must compute all its output.
  std::vector<Need> NarrowReads(const Network::Operation& operation) const {
    const Need& need = needs_[operation.output];
    const Shape& shape = ShapeOf(operation.output);
    const int axis = need ? AxisOf(*need, shape) : -1;
    Inputs inputs;
    for (int id : operation.inputs) inputs.push_back(&tensors_[id]);
    if (axis < 0 || !std::all_of(
                        operation.inputs.begin(), operation.inputs.end(),
                        [&](int id) { return MayNarrow(id); })) {
      return {};
    }
    if (operation.layer->OnlyReshapes()) {
      return std::vector<Need>(AxisOf(*need, inputs[0]->shape) >= 0, need);
    }
    std::vector<Need> reads;
    for (const int source : operation.layer->AxesBehind(inputs, shape.size(), axis)) {
      const Shape& from = inputs[reads.size()]->shape;
      Need& read = reads.emplace_back();
      if (source < 0 || from[source] != shape[axis]) continue;
      read = need;
      read->stride =
          need->stride / Rearrangement::Strides(shape)[axis] * Rearrangement::Strides(from)[source];
    }
    return reads;
  }

  Network& network_;
  const std::vector<Tensor>& tensors_;
  std::vector<Need> needs_;
  std::vector<bool> is_read_;
};

}  // namespace

bool Narrow(Network& network, const std::vector<Tensor>& tensors) {
  return Narrowing(network, tensors).Run();
}

}  // namespace graphpress
