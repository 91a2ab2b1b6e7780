// Views of a serialized GraphDef. The bytes must outlive them.

#ifndef GRAPHPRESS_TOOLS_GRAPHDEF_NODE_H_
#define GRAPHPRESS_TOOLS_GRAPHDEF_NODE_H_

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/graphdef/tensor.h"
#include "tools/graphdef/wire.h"

namespace graphpress {

// A tensor's name: "x", "x:1", or "^x" for a control edge.
struct Edge {
  explicit Edge(std::string_view name);

  std::string node;
  int port = 0;  // -1 for a control edge.
};

// Reads a TensorShapeProto. Unknown sizes are -1, and an unknown rank gives nothing.
std::optional<Shape> ParseShape(const Message& proto);

class Node {
 public:
  Node() = default;
  explicit Node(std::string_view serialized);

  bool Has(std::string_view attribute) const { return attributes_.count(attribute); }

  // These throw if the node lacks the attribute.
  int64_t Int(std::string_view attribute) const;
  float Float(std::string_view attribute) const;
  bool Bool(std::string_view attribute) const;
  int64_t TypeNumber(std::string_view attribute) const;
  std::string_view String(std::string_view attribute) const;
  std::vector<int64_t> Ints(std::string_view attribute) const;
  std::vector<std::string> Strings(std::string_view attribute) const;
  std::optional<Shape> ShapeOf(std::string_view attribute) const;
  // The data stays in the serialized bytes, so it may be unaligned. It is null if the values are
  // listed, and not in tensor_content.
  Tensor TensorOf(std::string_view attribute) const;
  Message TensorProtoOf(std::string_view attribute) const;

  std::string_view FunctionName(std::string_view attribute) const;
  std::vector<std::string_view> FunctionNames(std::string_view attribute) const;
  // The names that may be functions: its op's, and those in its attributes.
  std::vector<std::string_view> Callees() const;

  // GraphDefs may leave out attributes that have their defaults.
  std::vector<float> FloatsIfAny(std::string_view attribute) const;
  std::vector<int64_t> IntsIfAny(std::string_view attribute) const;
  size_t TypeCount(std::string_view attribute) const;  // Of a list.
  DataType TypeOr(std::string_view attribute, DataType if_absent) const;
  int64_t IntOr(std::string_view attribute, int64_t if_absent) const;
  float FloatOr(std::string_view attribute, float if_absent) const;
  bool BoolOr(std::string_view attribute, bool if_absent) const;
  std::string_view StringOr(std::string_view attribute, std::string_view if_absent) const;

  // Equal only for nodes that do the same to their inputs.
  std::string OpAndAttributes() const;

  // Copies the attributes, after which the serialized bytes may go.
  void OwnAttributes();

  // These take literals for names.
  Node& SetInt(const char* attribute, int64_t value);
  Node& SetType(const char* attribute, DataType type);
  Node& SetInts(const char* attribute, const std::vector<int64_t>& values);
  Node& SetFloat(const char* attribute, float value);
  Node& SetBool(const char* attribute, bool value);
  Node& SetString(const char* attribute, std::string_view value);

  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  const void* origin = nullptr;  // The address of its bytes, which identifies it among all nodes.

 private:
  Message Attribute(std::string_view attribute) const;
  Node& Set(const char* attribute, std::string value);

  std::map<std::string_view, std::string_view> attributes_;
  std::vector<std::shared_ptr<const std::string>> own_values_;
};

using Names = std::vector<std::string>;

constexpr size_t kMaxNodes = 1'000'000;

std::vector<Node> ParseNodes(std::string_view graph_def);

// In its nodes' inputs, a tensor is a parameter's name, or "node:output_name:index".
struct FunctionDef {
  std::vector<std::string> parameters, output_names;
  std::vector<Node> nodes;
  std::vector<std::string> results;  // The tensor of each output.
  std::vector<std::string> targets;  // The nodes that run for their side effects.
};

using Functions = std::map<std::string_view, FunctionDef>;
Functions ParseFunctions(std::string_view graph_def);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_GRAPHDEF_NODE_H_
