#include "tools/benchmark/workload.h"

#include <algorithm>

namespace graphpress {
namespace {

template <typename T>
void SetNumber(void* data, size_t index, const std::string& text) {
  const double value = ParseNumber(text, "--input_layer_values");
  static_cast<T*>(data)[index] = std::is_floating_point_v<T> ? value : static_cast<int64_t>(value);
}

constexpr InputType kInputTypes[] = {
    {"float", 1, SetNumber<float>},   {"double", 2, SetNumber<double>},
    {"int32", 3, SetNumber<int32_t>}, {"int64", 9, SetNumber<int64_t>},
    {"uint8", 4, SetNumber<uint8_t>}, {"quint8", 12, SetNumber<uint8_t>},
    {"bool", 10, SetNumber<bool>},    {"string", 7, nullptr},
};

const InputType& TypeOf(int64_t number, const std::string& name, const std::string& given) {
  for (const InputType& type : kInputTypes) {
    if (type.number != number) continue;
    Require(given.empty() || given == type.name, "--input_layer_type gives '", given, "' for '",
            name, "', which takes ", type.name, ": leave the flag out");
    return type;
  }
  Fail("input '", name, "' has a type that cannot be fed: name a later node in --input_layer");
}

Shape GivenShape(const std::string& text, const std::string& name,
                 const std::optional<Shape>& own) {
  Shape shape;
  for (const std::string& size : Split(text, ',')) {
    shape.push_back(ParseInt(size, "--input_layer_shape"));
    Require(shape.back() >= 0, "--input_layer_shape has ", size, " for '", name,
            "': replace it with the size to benchmark");
  }
  Require(!own || own->size() == shape.size(), "--input_layer_shape gives ", ToString(shape),
          " for '", name, "', which has shape ", ToString(own.value_or(Shape())));
  return shape;
}

// An unknown batch is 1. Beyond that, only the original tool's default can fill a gap.
Shape DefaultShape(const std::string& name, std::string_view type, std::optional<Shape> own) {
  const Shape image = {1, 224, 224, 3};
  if (!own) return type == "string" || type == "bool" ? Shape() : image;
  if (!own->empty() && (*own)[0] < 0) (*own)[0] = 1;
  if (!std::count(own->begin(), own->end(), -1)) return *own;
  const auto fits = [](int64_t size, int64_t wanted) { return size < 0 || size == wanted; };
  Require(std::equal(own->begin(), own->end(), image.begin(), image.end(), fits), "input '", name,
          "' has shape ", ToString(*own), ": give its sizes with --input_layer_shape");
  return image;
}

// One entry for each input, all of them empty if the flag is.
std::vector<std::string> PerInput(const std::string& text, char separator, const char* flag,
                                  const std::vector<std::string>& inputs) {
  const std::vector<std::string> parts = Split(text, separator);
  Require(parts.empty() || parts.size() == inputs.size(), flag, " has ", parts.size(),
          " entries, but the inputs are [", Join(inputs, ","), "]: give one for each");
  return parts.empty() ? std::vector<std::string>(inputs.size()) : parts;
}

Names LikelyOutputs(const GraphDef& graph, const Runtime& runtime) {
  Names outputs;
  for (const std::string& name : graph.LikelyOutputs()) {
    if (runtime.HasOutputs(name)) outputs.push_back(name);
  }
  Require(!outputs.empty(), "the graph has no clear output: name one with --output_layer");
  return outputs;
}

Names NamesIn(const GraphDef& graph, const std::string& text, const char* flag) {
  const Names names = Split(text, ',');
  for (const std::string& name : names) graph.Find(name, flag);
  return names;
}

}  // namespace

void Input::WriteNumbers(void* data) const {
  for (size_t i = 0; i < values.size(); ++i) type.set(data, i, values[i]);
}

Workload::Workload(const Flags& flags, const GraphDef& graph, const Runtime& runtime)
    : output_names(NamesIn(graph, flags.output_layer, "--output_layer")),
      target_names(NamesIn(graph, flags.target_layer, "--target_layer")) {
  if (output_names.empty() && target_names.empty()) output_names = LikelyOutputs(graph, runtime);
  Names input_names = NamesIn(graph, flags.input_layer, "--input_layer"), roots = target_names;
  roots.insert(roots.end(), output_names.begin(), output_names.end());
  nodes_run = graph.Needed(roots, input_names, true);
  for (const Node* node : nodes_run) {
    if (flags.input_layer.empty() && node->op == "Placeholder") input_names.push_back(node->name);
  }
  runtime.CheckOps(input_names, roots);

  const auto types = PerInput(flags.input_layer_type, ',', "--input_layer_type", input_names);
  const auto shapes =
      PerInput(flags.input_layer_shape.value_or(""), ':', "--input_layer_shape", input_names);
  const auto texts = PerInput(flags.input_layer_values, ':', "--input_layer_values", input_names);
  for (size_t i = 0; i < input_names.size(); ++i) {
    const std::string& name = input_names[i];
    const auto [type_number, own] = runtime.Describe(name);
    const InputType& type = TypeOf(type_number, name, types[i]);
    const Shape shape = flags.input_layer_shape ? GivenShape(shapes[i], name, own)
                                                : DefaultShape(name, type.name, own);
    inputs.push_back({name, type, shape, Split(texts[i], ',')});
    Require(static_cast<int64_t>(inputs.back().values.size()) <= ElementCount(shape),
            "--input_layer_values has more values than shape ", ToString(shape), " holds");
  }
}

std::string Workload::FailureContext() const {
  Names given;
  for (const Input& input : inputs) {
    given.push_back("'" + input.name + "' of shape " + ToString(input.shape));
  }
  return "the graph does not run on " + (given.empty() ? "no input" : Join(given, ", ")) +
         " (change that with --input_layer and --input_layer_shape): ";
}

}  // namespace graphpress
