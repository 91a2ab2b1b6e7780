// Matrix products, and Einsum as one of them.

#include "tools/engine/layers/broadcast.h"
#include "tools/engine/ops/complex.h"
#include "tools/engine/ops/fusion.h"

namespace graphpress {
namespace {

// For the types that have no kernel.
Value* PlainProduct(const Translation& t, Value* a, Value* b, bool turns_a, bool turns_b) {
  const auto turned = [&](Value* value, bool turns) {
    Shape order = AxisNumbers(value->tensor.shape.size());
    CheckAxis(-2, value->tensor.shape);
    if (turns) std::swap(order[order.size() - 2], order.back());
    return t.Widened(t.Transposed(value, order));
  };
  const DataType type = t.node.TypeOr("Tout", a->tensor.type);
  a = turned(a, turns_a), b = turned(b, turns_b);
  CheckType(b->tensor, a->tensor.type, "the second input");
  const Shape &left = a->tensor.shape, &right = b->tensor.shape;
  const int64_t rows = left[left.size() - 2], depth = left.back(), columns = right.back();
  Require(right[right.size() - 2] == depth, "shapes ", left, " and ", right,
          " cannot be multiplied");
  const Broadcast batch(Axes(left, 0, left.size() - 2), Axes(right, 0, right.size() - 2));
  const auto work = [=](const Inputs& inputs, const Tensor& output, const Workers&) {
    std::memset(output.data, 0, output.Bytes());
    WithWideType(output.type, [&](auto zero) {
      using T = std::conditional_t<std::is_integral_v<decltype(zero)>, uint64_t, double>;
      for (int64_t row = 0, count = output.Size() / columns; row < count; ++row) {
        batch.ForEachRun(
            row / rows, row / rows + 1, [&](int64_t, int64_t a_index, int64_t b_index, int) {
              const T* factors = inputs[0]->As<T>() + (a_index * rows + row % rows) * depth;
              const T* from = inputs[1]->As<T>() + b_index * depth * columns;
              T* to = output.As<T>() + row * columns;
              for (int64_t i = 0; i < depth; ++i, from += columns) {
                for (int64_t column = 0; column < columns; ++column)
                  to[column] += factors[i] * from[column];
              }
            });
      }
    });
  };
  return t.Cast(
      t.Compute({a->tensor.type, Concatenated(batch.shape(), {rows, columns})}, {a, b}, work),
      type);
}

Value* ComplexProduct(const Translation& t, Value* a, Value* b, bool turns_a, bool turns_b) {
  Value *a_real = t.Apply("Real", {a}), *a_imag = t.Apply("Imag", {a});
  Value *b_real = t.Apply("Real", {b}), *b_imag = t.Apply("Imag", {b});
  const auto term = [&](Value* left, Value* right) {
    return t.Apply("MatMul", {left, right},
                   Node().SetBool("transpose_a", turns_a).SetBool("transpose_b", turns_b));
  };
  return t.Apply("Complex", {t.Apply("Sub", {term(a_real, b_real), term(a_imag, b_imag)}),
                             t.Apply("AddV2", {term(a_real, b_imag), term(a_imag, b_real)})});
}

Value* Product(const Translation& t, Value* a, Value* b, bool turns_a, bool turns_b) {
  if (IsComplex(a)) return ComplexProduct(t, a, b, turns_a, turns_b);
  if (a->tensor.type != DataType::kFloat) return PlainProduct(t, a, b, turns_a, turns_b);
  if (turns_a || !b->constant || b->tensor.shape.size() != 2 || b->tensor.Size() == 0) {
    return t.Reuse("Int8BatchMatMul",
                   Node().SetBool("adj_x", turns_a).SetBool("adj_y", turns_b).SetFloat("scale", 1),
                   {a, b});
  }
  CheckType(b->tensor, DataType::kFloat, "the weights");
  const int64_t depth = b->tensor.shape[turns_b], outputs = b->tensor.shape[!turns_b];
  Shape result = a->tensor.shape;
  Require(result.size() >= 2 && result.back() == depth, "shapes ", result, " and ", b->tensor.shape,
          " cannot be multiplied");
  result.back() = outputs;
  const Window rows = Window().Over({1, 1, a->tensor.Size() / depth, depth});
  const FloatFilter filter = {b->constant, {1, 1, depth, outputs}, turns_b};
  return AddFusable(t, MakeFloatConvolution(t.kernels, rows, filter, result), a);
}

Values MatrixProduct(const Translation& t) {
  const bool adjoins_a = t.node.BoolOr("adj_x", false), adjoins_b = t.node.BoolOr("adj_y", false);
  return {Product(
      t, adjoins_a ? t.Apply("Conj", {t[0]}) : t[0], adjoins_b ? t.Apply("Conj", {t[1]}) : t[1],
      t.node.BoolOr("transpose_a", adjoins_a), t.node.BoolOr("transpose_b", adjoins_b))};
}

// A letter, or for the axes of an ellipsis their negative place from its end.
using Labels = Shape;

bool Has(const Labels& labels, int64_t label) {
  return std::count(labels.begin(), labels.end(), label);
}

Labels ParseLabels(std::string_view text, int64_t ellipsis_axes) {
  Require(text.size() <= kMaxRank, "the equation is too long");
  Labels labels;
  for (size_t i = 0; i < text.size(); ++i) {
    if (text.substr(i, 3) != "...") {
      labels.push_back(static_cast<unsigned char>(text[i]));
      continue;
    }
    for (int64_t back = ellipsis_axes; back > 0; --back) labels.push_back(-back);
    i += 2;
  }
  return labels;
}

// A tensor with a label for each axis.
struct Term {
  Shape Sizes(const Labels& some) const {
    Shape sizes;
    for (const int64_t label : some)
      sizes.push_back(Has(labels, label) ? value->tensor.shape[Place(label)] : 1);
    return sizes;
  }
  int64_t Place(int64_t label) const {
    return std::find(labels.begin(), labels.end(), label) - labels.begin();
  }
  // Those of `some` that it has, in that order.
  Labels Own(const Labels& some) const {
    Labels own;
    std::copy_if(some.begin(), some.end(), std::back_inserter(own),
                 [&](int64_t each) { return Has(labels, each); });
    return own;
  }
  Value* InOrder(const Translation& t, const Labels& order) const {
    Shape places;
    for (const int64_t label : Own(order)) places.push_back(Place(label));
    return t.Transposed(value, places);
  }

  Value* value;
  Labels labels;
};

// Takes the diagonal where a label repeats, and sums the axes whose labels are not in `needed`.
Term Simplified(const Translation& t, const Term& term, const Labels& needed) {
  const Shape &shape = term.value->tensor.shape, strides = Rearrangement::Strides(shape);
  Term result = {term.value, {}};
  std::vector<Offsets> axes;
  for (const int64_t label : term.labels) {
    if (Has(result.labels, label)) continue;
    result.labels.push_back(label);
    int64_t stride = 0;
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (term.labels[axis] != label) continue;
      Require(shape[axis] == shape[term.Place(label)], "the equation does not suit shape ", shape);
      stride += strides[axis];
    }
    axes.emplace_back(shape[term.Place(label)], stride);
  }
  if (result.labels != term.labels)
    result.value = t.Picked(term.value, axes, term.Sizes(result.labels));
  Labels kept;
  Shape summed;
  for (const int64_t label : result.labels)
    Has(needed, label) ? kept.push_back(label) : summed.push_back(result.Place(label));
  return {summed.empty() ? result.value : t.Apply("Sum", {result.value, t.IntList(summed)}), kept};
}

Term Contracted(const Translation& t, const Term& a, const Term& b, const Labels& output) {
  Labels batch, rows, depth, columns;
  for (const int64_t label : a.labels) {
    if (!Has(b.labels, label))
      rows.push_back(label);
    else if (Has(output, label))
      batch.push_back(label);
  }
  // In the order of the second operand, so that weights need not move.
  for (const int64_t label : b.labels) {
    if (!Has(a.labels, label))
      columns.push_back(label);
    else if (!Has(output, label))
      depth.push_back(label);
  }
  Require(a.Sizes(depth) == b.Sizes(depth), "shapes ", a.value->tensor.shape, " and ",
          b.value->tensor.shape, " do not suit the equation");
  const auto matrices = [&](const Term& term, const Labels& first, const Labels& second) {
    return t.Reshaped(term.InOrder(t, Concatenated(Concatenated(batch, first), second)),
                      Concatenated(term.Sizes(batch), {ElementCount(term.Sizes(first)),
                                                       ElementCount(term.Sizes(second))}));
  };
  const bool turns_b = !columns.empty() && !depth.empty() && b.labels.back() == depth.back();
  Value* product =
      Product(t, matrices(a, rows, depth),
              turns_b ? matrices(b, columns, depth) : matrices(b, depth, columns), false, turns_b);
  const Shape shape = Concatenated(Axes(product->tensor.shape, 0, batch.size()),
                                   Concatenated(a.Sizes(rows), b.Sizes(columns)));
  return {t.Reshaped(product, shape), Concatenated(Concatenated(batch, rows), columns)};
}

Values Einsum(const Translation& t) {
  const std::string_view equation = t.node.String("equation");
  const size_t arrow = equation.find("->"), comma = equation.substr(0, arrow).find(',');
  Require(arrow != equation.npos && t.inputs.size() == 1 + size_t{comma != equation.npos},
          "the equation does not name each input and the output");
  std::vector<Term> terms;
  int64_t ellipsis_axes = 0;
  for (Value* input : t.inputs) {
    const size_t first = terms.empty() ? 0 : comma + 1,
                 end = terms.empty() ? std::min(comma, arrow) : arrow;
    const std::string_view text = equation.substr(first, end - first);
    const int64_t rank = input->tensor.shape.size(),
                  spare = rank - int64_t(ParseLabels(text, 0).size());
    terms.push_back({input, ParseLabels(text, spare)});
    Require(int64_t(terms.back().labels.size()) == rank, "the equation does not suit shape ",
            input->tensor.shape);
    ellipsis_axes = std::max(ellipsis_axes, spare);
  }
  const Labels output = ParseLabels(equation.substr(arrow + 2), ellipsis_axes);
  const bool has_two = terms.size() == 2;
  Term result = Simplified(t, terms[0], has_two ? Concatenated(output, terms[1].labels) : output);
  if (has_two)
    result = Contracted(t, result, Simplified(t, terms[1], Concatenated(output, terms[0].labels)),
                        output);
  Require(result.Own(output) == output, "the equation's output has a label that no input has");
  return {result.InOrder(t, output)};
}

// Halves have no T here for the passes to see.
Values MixedProduct(const Translation& t) {
  const DataType type = t.node.TypeOr("Tout", t.TypeOf(0));
  const DataType inner = Only(type) & kHalves ? DataType::kFloat : type;
  return {
      t.Cast(t.Apply("BatchMatMulV2", {t.Cast(t[0], inner), t.Cast(t[1], inner)}, t.node), type)};
}

}  // namespace

Ops ProductOps() {
  Ops ops = {Op("BatchMatMul", MatrixProduct), Op("BatchMatMulV2", MatrixProduct),
             Op("Einsum", Einsum), Op("MatMul", MatrixProduct)};
  for (Op& op : ops) op.On(kNumbers | kComplexes);
  ops.emplace_back("BatchMatMulV3", MixedProduct).obstacle = [](const Node& node) {
    const auto has = [&](const char* name) {
      return !node.Has(name) || IsStorable(node.TypeNumber(name));
    };
    return has("Ta") && has("Tb") && has("Tout") ? nullptr : "its type";
  };
  return ops;
}

}  // namespace graphpress
