// Views of a serialized GraphDef. The bytes must outlive them.

#ifndef GRAPHPRESS_TOOLS_ENGINE_GRAPH_DEF_H_
#define GRAPHPRESS_TOOLS_ENGINE_GRAPH_DEF_H_

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/engine/tensor.h"
#include "tools/engine/wire.h"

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
  // The data stays in the serialized bytes, so it may be unaligned. It must be in tensor_content.
  Tensor TensorOf(std::string_view attribute) const;

  std::vector<float> FloatsIfAny(std::string_view attribute) const;

  std::string name;
  std::string op;
  std::vector<std::string> inputs;

 private:
  Message Attribute(std::string_view attribute) const;

  std::map<std::string_view, std::string_view> attributes_;
};

std::vector<Node> ParseNodes(std::string_view graph_def);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_GRAPH_DEF_H_
