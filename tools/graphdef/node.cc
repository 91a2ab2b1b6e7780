#include "tools/graphdef/node.h"

#include <charconv>

#include "tools/graphdef/error.h"

namespace graphpress {
namespace {

// Field numbers of TensorFlow's messages.
enum GraphDefField { kNode = 1, kLibrary = 2 };
enum LibraryField { kFunction = 1 };
enum FunctionField { kSignature = 1, kFunctionNode = 3, kRet = 4, kControlRet = 6 };
enum SignatureField { kInputArg = 2, kOutputArg = 3 };
enum NodeDefField { kName = 1, kOp = 2, kInput = 3, kAttr = 5 };
enum MapEntryField { kKey = 1, kValue = 2 };
enum AttrField {
  kList = 1,
  kString = 2,
  kInt = 3,
  kFloat = 4,
  kBool = 5,
  kType = 6,
  kShape = 7,
  kTensor = 8,
  kListedFunc = 9,
  kFunc = 10
};
enum ShapeField { kDim = 2, kUnknownRank = 3, kDimSize = 1 };
enum TensorField { kDtype = 1, kTensorShape = 2, kContent = 4 };

FunctionDef ParseInterface(const Message& function) {
  FunctionDef definition;
  const Message signature = function.Child(kSignature);
  for (const Message& argument : signature.Children(kInputArg)) {
    definition.parameters.emplace_back(argument.Bytes(kName));
  }
  std::map<std::string_view, std::string_view> tensors;
  for (const Message& entry : function.Children(kRet)) {
    tensors[entry.Bytes(kKey)] = entry.Bytes(kValue);
  }
  for (const Message& argument : signature.Children(kOutputArg)) {
    definition.output_names.emplace_back(argument.Bytes(kName));
    definition.results.emplace_back(tensors[argument.Bytes(kName)]);
  }
  for (const Message& entry : function.Children(kControlRet)) {
    definition.targets.emplace_back(entry.Bytes(kValue));
  }
  return definition;
}

}  // namespace

Edge::Edge(std::string_view name) : node(name) {
  const size_t colon = name.rfind(':');
  if (name.substr(0, 1) == "^") {
    node = name.substr(1);
    port = -1;
  } else if (colon != name.npos) {
    const char* end = name.data() + name.size();
    int number = -1;
    if (std::from_chars(name.data() + colon + 1, end, number).ptr != end || number < 0) return;
    node = name.substr(0, colon);
    port = number;
  }
}

std::optional<Shape> ParseShape(const Message& proto) {
  if (proto.Int(kUnknownRank)) return std::nullopt;
  Shape shape;
  for (const Message& dim : proto.Children(kDim)) shape.push_back(dim.Int(kDimSize));
  return shape;
}

Node::Node(std::string_view serialized) : origin(serialized.data()) {
  const Message proto(serialized);
  name = proto.Bytes(kName);
  op = proto.Bytes(kOp);
  for (std::string_view input : proto.AllBytes(kInput)) inputs.emplace_back(input);
  for (const Message& entry : proto.Children(kAttr)) {
    attributes_[entry.Bytes(kKey)] = entry.Bytes(kValue);
  }
}

Message Node::Attribute(std::string_view attribute) const {
  Require(Has(attribute), "attribute '", attribute, "' is missing");
  return Message(attributes_.at(attribute));
}

int64_t Node::Int(std::string_view attribute) const { return Attribute(attribute).Int(kInt); }

float Node::Float(std::string_view attribute) const { return Attribute(attribute).Float(kFloat); }

std::vector<float> Node::FloatsIfAny(std::string_view attribute) const {
  return Has(attribute) ? Attribute(attribute).Child(kList).Floats(kFloat) : std::vector<float>();
}

bool Node::Bool(std::string_view attribute) const { return Attribute(attribute).Int(kBool); }

int64_t Node::TypeNumber(std::string_view attribute) const {
  return Attribute(attribute).Int(kType);
}

std::string_view Node::String(std::string_view attribute) const {
  return Attribute(attribute).Bytes(kString);
}

std::vector<int64_t> Node::Ints(std::string_view attribute) const {
  return Attribute(attribute).Child(kList).Ints(kInt);
}

std::vector<std::string> Node::Strings(std::string_view attribute) const {
  const std::vector<std::string_view> views = Attribute(attribute).Child(kList).AllBytes(kString);
  return {views.begin(), views.end()};
}

std::optional<Shape> Node::ShapeOf(std::string_view attribute) const {
  return ParseShape(Attribute(attribute).Child(kShape));
}

Message Node::TensorProtoOf(std::string_view attribute) const {
  return Attribute(attribute).Child(kTensor);
}

Tensor Node::TensorOf(std::string_view attribute) const {
  const Message proto = TensorProtoOf(attribute);
  const std::string_view content = proto.Bytes(kContent);
  const Tensor tensor = {StorageType(proto.Int(kDtype)),
                         ParseShape(proto.Child(kTensorShape)).value_or(Shape{-1}),
                         content.empty() ? nullptr : const_cast<char*>(content.data())};
  Require(content.size() == tensor.Bytes() || content.empty(), "tensor_content has ",
          content.size(), " bytes, but its shape needs ", tensor.Bytes());
  return tensor;
}

std::string_view Node::FunctionName(std::string_view attribute) const {
  return Attribute(attribute).Child(kFunc).Bytes(kName);
}

std::vector<std::string_view> Node::FunctionNames(std::string_view attribute) const {
  std::vector<std::string_view> names;
  for (const Message& each : Attribute(attribute).Child(kList).Children(kListedFunc)) {
    names.push_back(each.Bytes(kName));
  }
  return names;
}

std::vector<std::string_view> Node::Callees() const {
  std::vector<std::string_view> names = {op};
  for (const auto& [key, bytes] : attributes_) {
    const Message value(bytes);
    if (value.Has(kFunc)) names.push_back(value.Child(kFunc).Bytes(kName));
    for (const Message& each : value.Child(kList).Children(kListedFunc)) {
      names.push_back(each.Bytes(kName));
    }
  }
  return names;
}

std::vector<int64_t> Node::IntsIfAny(std::string_view attribute) const {
  return Has(attribute) ? Ints(attribute) : std::vector<int64_t>();
}

size_t Node::TypeCount(std::string_view attribute) const {
  return Has(attribute) ? Attribute(attribute).Child(kList).Ints(kType).size() : 0;
}

DataType Node::TypeOr(std::string_view attribute, DataType if_absent) const {
  return Has(attribute) ? StorageType(TypeNumber(attribute)) : if_absent;
}

int64_t Node::IntOr(std::string_view attribute, int64_t if_absent) const {
  return Has(attribute) ? Int(attribute) : if_absent;
}

float Node::FloatOr(std::string_view attribute, float if_absent) const {
  return Has(attribute) ? Float(attribute) : if_absent;
}

bool Node::BoolOr(std::string_view attribute, bool if_absent) const {
  return Has(attribute) ? Bool(attribute) : if_absent;
}

std::string_view Node::StringOr(std::string_view attribute, std::string_view if_absent) const {
  return Has(attribute) ? String(attribute) : if_absent;
}

Node& Node::Set(const char* attribute, std::string value) {
  attributes_[attribute] =
      *own_values_.emplace_back(std::make_shared<std::string>(std::move(value)));
  return *this;
}

std::string Node::OpAndAttributes() const {
  std::string text;
  const auto add = [&](std::string_view part) {
    (text += std::to_string(part.size()) + ':') += part;
  };
  add(op);
  for (const auto& [attribute, value] : attributes_) {
    if (attribute.substr(0, 1) != "_") add(attribute), add(value);
  }
  return text;
}

void Node::OwnAttributes() {
  std::map<std::string_view, std::string_view> owned;
  std::vector<std::shared_ptr<const std::string>> copies;
  const auto copy = [&](std::string_view text) -> std::string_view {
    return *copies.emplace_back(std::make_shared<std::string>(text));
  };
  for (const auto& [key, value] : attributes_) {
    if (key.substr(0, 1) != "_") owned.emplace(copy(key), copy(value));
  }
  attributes_ = std::move(owned);
  own_values_ = std::move(copies);
}

Node& Node::SetInt(const char* attribute, int64_t value) {
  return Set(attribute, IntField(kInt, value));
}

Node& Node::SetType(const char* attribute, DataType type) {
  return Set(attribute, IntField(kType, static_cast<int>(type)));
}

Node& Node::SetInts(const char* attribute, const std::vector<int64_t>& values) {
  std::string list;
  for (int64_t value : values) list += IntField(kInt, value);
  return Set(attribute, BytesField(kList, list));
}

Node& Node::SetFloat(const char* attribute, float value) {
  return Set(attribute, FloatField(kFloat, value));
}

Node& Node::SetBool(const char* attribute, bool value) {
  return Set(attribute, IntField(kBool, value));
}

Node& Node::SetString(const char* attribute, std::string_view value) {
  return Set(attribute, BytesField(kString, value));
}

std::vector<Node> ParseNodes(std::string_view graph_def) {
  const std::vector<std::string_view> nodes = Message(graph_def).AllBytes(kNode);
  Require(nodes.size() <= kMaxNodes, "the graph has over ", kMaxNodes, " nodes: split the model");
  return {nodes.begin(), nodes.end()};
}

Functions ParseFunctions(std::string_view graph_def) {
  Functions functions;
  size_t count = 0;
  for (std::string_view bytes : Message(graph_def).Child(kLibrary).AllBytes(kFunction)) {
    const Message function(bytes);
    const std::vector<std::string_view> nodes = function.AllBytes(kFunctionNode);
    count += nodes.size() + 1;
    Require(count <= kMaxNodes, "the functions have over ", kMaxNodes, " nodes: split the model");
    FunctionDef definition = ParseInterface(function);
    definition.nodes = std::vector<Node>(nodes.begin(), nodes.end());
    functions.try_emplace(function.Child(kSignature).Bytes(kName), std::move(definition));
  }
  return functions;
}

}  // namespace graphpress
