#include "tools/benchmark/workload.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <set>

namespace graphpress {
namespace {

template <typename T>
void SetNumber(void* data, size_t index, const std::string& text) {
  const double value = ParseNumber(text, "--input_layer_values");
  static_cast<T*>(data)[index] = std::is_floating_point_v<T> ? value : static_cast<int64_t>(value);
}

void SetString(void* data, size_t index, const std::string& text) {
  TF_TString_Copy(static_cast<TF_TString*>(data) + index, text.data(), text.size());
}

struct InputType {
  const char* name;
  TF_DataType type;
  void (*set)(void* data, size_t index, const std::string& text);
};

constexpr InputType kInputTypes[] = {
    {"float", TF_FLOAT, SetNumber<float>},   {"double", TF_DOUBLE, SetNumber<double>},
    {"int32", TF_INT32, SetNumber<int32_t>}, {"int64", TF_INT64, SetNumber<int64_t>},
    {"uint8", TF_UINT8, SetNumber<uint8_t>}, {"quint8", TF_QUINT8, SetNumber<uint8_t>},
    {"bool", TF_BOOL, SetNumber<bool>},      {"string", TF_STRING, SetString},
};

const InputType& TypeOf(TF_Output input, const std::string& name, const std::string& given) {
  for (const InputType& type : kInputTypes) {
    if (type.type != TF_OperationOutputType(input)) continue;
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
Shape DefaultShape(const std::string& name, TF_DataType type, std::optional<Shape> own) {
  const Shape image = {1, 224, 224, 3};
  if (!own) return type == TF_STRING || type == TF_BOOL ? Shape() : image;
  if (!own->empty() && (*own)[0] < 0) (*own)[0] = 1;
  if (!std::count(own->begin(), own->end(), -1)) return *own;
  const auto fits = [](int64_t size, int64_t wanted) { return size < 0 || size == wanted; };
  Require(std::equal(own->begin(), own->end(), image.begin(), image.end(), fits), "input '", name,
          "' has shape ", ToString(*own), ": give its sizes with --input_layer_shape");
  return image;
}

TensorHandle MakeValue(const InputType& type, const Shape& shape, const std::string& values) {
  const size_t count = ElementCount(shape);
  const size_t bytes =
      count * (type.type == TF_STRING ? sizeof(TF_TString) : TF_DataTypeSize(type.type));
  TensorHandle tensor(TF_AllocateTensor(type.type, shape.data(), shape.size(), bytes));
  Require(tensor && (!bytes || TF_TensorData(tensor.get())), "an input of shape ", ToString(shape),
          " does not fit in memory: give a smaller --input_layer_shape");
  if (bytes) std::memset(TF_TensorData(tensor.get()), 0, bytes);  // Also an empty TF_TString.
  const std::vector<std::string> texts = Split(values, ',');
  Require(texts.size() <= count, "--input_layer_values has more values than shape ",
          ToString(shape), " holds");
  for (size_t i = 0; i < texts.size(); ++i) type.set(TF_TensorData(tensor.get()), i, texts[i]);
  return tensor;
}

// One entry for each input, all of them empty if the flag is.
std::vector<std::string> PerInput(const std::string& text, char separator, const char* flag,
                                  const std::vector<std::string>& inputs) {
  const std::vector<std::string> parts = Split(text, separator);
  Require(parts.empty() || parts.size() == inputs.size(), flag, " has ", parts.size(),
          " entries, but the inputs are [", Join(inputs, ","), "]: give one for each");
  return parts.empty() ? std::vector<std::string>(inputs.size()) : parts;
}

std::vector<std::string> LikelyOutputs(const std::vector<Node>& nodes, const Session& session) {
  std::set<std::string> read;
  for (const Node& node : nodes) {
    for (const std::string& input : node.inputs) read.insert(Edge(input).node);
  }
  std::vector<std::string> outputs;
  for (const Node& node : nodes) {
    if (node.name == "output") return {"output"};  // The original tool's default.
    if (!read.count(node.name) && node.op != "Const" && node.op != "Assign" &&
        node.op != "Placeholder" && TF_OperationNumOutputs(session.Operation(node.name, ""))) {
      outputs.push_back(node.name);
    }
  }
  Require(!outputs.empty(), "the graph has no clear output: name one with --output_layer");
  return outputs;
}

std::vector<const Node*> NodesRun(const std::vector<Node>& nodes, std::vector<std::string> pending,
                                  const std::vector<std::string>& fed) {
  std::map<std::string, const Node*> unreached;
  for (const Node& node : nodes) unreached[node.name] = &node;
  for (const std::string& name : fed) unreached.erase(Edge(name).node);
  std::vector<const Node*> reached;
  while (!pending.empty()) {
    const auto entry = unreached.extract(Edge(pending.back()).node);
    pending.pop_back();
    if (!entry) continue;
    reached.push_back(entry.mapped());
    pending.insert(pending.end(), entry.mapped()->inputs.begin(), entry.mapped()->inputs.end());
  }
  std::sort(reached.begin(), reached.end());  // Into the graph's own order.
  return reached;
}

}  // namespace

Workload::Workload(const Flags& flags, const std::vector<Node>& nodes, const Session& session)
    : input_names(Split(flags.input_layer, ',')), output_names(Split(flags.output_layer, ',')) {
  std::vector<std::string> roots = Split(flags.target_layer, ',');
  for (const std::string& name : roots) {
    request.targets.push_back(session.Operation(name, "--target_layer"));
  }
  if (output_names.empty() && roots.empty()) output_names = LikelyOutputs(nodes, session);
  for (const std::string& name : output_names) {
    request.outputs.push_back(session.Output(name, "--output_layer"));
    roots.push_back(name);
  }
  nodes_run = NodesRun(nodes, roots, input_names);
  for (const Node* node : nodes_run) {
    if (flags.input_layer.empty() && node->op == "Placeholder") input_names.push_back(node->name);
  }

  const auto types = PerInput(flags.input_layer_type, ',', "--input_layer_type", input_names);
  const auto shapes =
      PerInput(flags.input_layer_shape.value_or(""), ':', "--input_layer_shape", input_names);
  const auto texts = PerInput(flags.input_layer_values, ':', "--input_layer_values", input_names);
  for (size_t i = 0; i < input_names.size(); ++i) {
    const std::string& name = input_names[i];
    const TF_Output input = session.Output(name, "--input_layer");
    const InputType& type = TypeOf(input, name, types[i]);
    const std::optional<Shape> own = session.StaticShape(input);
    const Shape shape = flags.input_layer_shape ? GivenShape(shapes[i], name, own)
                                                : DefaultShape(name, type.type, own);
    type_names.push_back(type.name);
    request.inputs.push_back(input);
    request.values.push_back(values.emplace_back(MakeValue(type, shape, texts[i])).get());
  }
}

}  // namespace graphpress
