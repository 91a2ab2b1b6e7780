// Writes GraphDefs, sound or not. A message is the concatenation of its fields.

#ifndef GRAPHPRESS_TESTS_ENGINE_GRAPH_WRITER_H_
#define GRAPHPRESS_TESTS_ENGINE_GRAPH_WRITER_H_

#include "tools/graphdef/node.h"

namespace graphpress {

using Names = std::vector<std::string>;

template <typename T>
std::string_view BytesOf(const std::vector<T>& values) {
  return {reinterpret_cast<const char*>(values.data()), values.size() * sizeof(T)};
}

inline std::string Attribute(const char* name, const std::string& value) {
  return BytesField(5, BytesField(1, name) + BytesField(2, value));
}
inline std::string Text(const char* name, std::string_view value) {
  return Attribute(name, BytesField(2, value));
}
inline std::string Int(const char* name, int64_t value) {
  return Attribute(name, IntField(3, value));
}
inline std::string Float(const char* name, float value) {
  return Attribute(name, FloatField(4, value));
}
inline std::string Bool(const char* name, bool value) {
  return Attribute(name, IntField(5, value));
}
inline std::string Type(const char* name, DataType value) {
  return Attribute(name, IntField(6, static_cast<int>(value)));
}
inline std::string Texts(const char* name, const Names& values) {
  std::string list;
  for (const std::string& value : values) list += BytesField(2, value);
  return Attribute(name, BytesField(1, list));
}
inline std::string Ints(const char* name, const Shape& values) {
  std::string list;
  for (int64_t value : values) list += IntField(3, value);
  return Attribute(name, BytesField(1, list));
}
inline std::string Floats(const char* name, const std::vector<float>& values) {
  return Attribute(name, BytesField(1, BytesField(4, BytesOf(values))));
}

inline std::string ShapeProto(const Shape& shape) {
  std::string sizes;
  for (int64_t size : shape) sizes += BytesField(2, IntField(1, size));
  return sizes;
}

inline std::string NodeDef(const std::string& name, std::string_view op, const Names& inputs,
                           const std::string& attributes) {
  std::string fields = BytesField(1, name) + BytesField(2, op);
  for (const std::string& input : inputs) fields += BytesField(3, input);
  return fields + attributes;
}

// Each method that adds a node returns its name.
struct GraphWriter {
  std::string Add(std::string_view op, const Names& inputs, const std::string& attributes = "") {
    const std::string name = "node" + std::to_string(count++);
    nodes += BytesField(1, NodeDef(name, op, inputs, attributes));
    return name;
  }

  std::string Input(DataType type, const Shape& shape) {
    const std::string name = "input" + std::to_string(inputs.size());
    const std::string attributes =
        Type("dtype", type) + Attribute("shape", BytesField(7, ShapeProto(shape)));
    placeholders += BytesField(1, NodeDef(name, "Placeholder", {}, attributes));
    return inputs.emplace_back(name);
  }

  std::string Constant(DataType type, const Shape& shape, std::string_view content) {
    const std::string tensor = IntField(1, static_cast<int>(type)) +
                               BytesField(2, ShapeProto(shape)) + BytesField(4, content);
    return Add("Const", {}, Attribute("value", BytesField(8, tensor)));
  }
  template <typename T>
  std::string Filled(DataType type, const Shape& shape, T value) {
    return Constant(type, shape, BytesOf(std::vector<T>(ElementCount(shape), value)));
  }
  std::string Ones(int64_t count) { return Filled(DataType::kFloat, {count}, 1.0f); }
  std::string Sizes(const Shape& values) {
    return Constant(DataType::kInt64, {static_cast<int64_t>(values.size())}, BytesOf(values));
  }

  std::string Graph() const { return placeholders + nodes; }
  std::string RegionNode(const Names& outputs, int version = 1) const {
    return NodeDef("region", "Int8Region", inputs,
                   Int("format_version", version) + Text("graph", nodes) +
                       Texts("input_names", inputs) + Texts("output_names", outputs));
  }
  // The same nodes, in one region.
  std::string GraphOfRegion(const Names& outputs, int version = 1) const {
    return placeholders + BytesField(1, RegionNode(outputs, version));
  }

  Names inputs;
  std::string placeholders, nodes;
  int count = 0;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TESTS_ENGINE_GRAPH_WRITER_H_
