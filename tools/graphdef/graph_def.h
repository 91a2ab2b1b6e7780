// A GraphDef, with its nodes by name.

#ifndef GRAPHPRESS_TOOLS_GRAPHDEF_GRAPH_DEF_H_
#define GRAPHPRESS_TOOLS_GRAPHDEF_GRAPH_DEF_H_

#include <map>
#include <string>
#include <vector>

#include "tools/graphdef/node.h"

namespace graphpress {

// An empty text has no parts.
Names Split(const std::string& text, char separator);
std::string Join(const Names& parts, const char* separator);

// The names most like a mistyped one, quoted.
std::string Nearest(const std::string& name, Names names);

// "x:0" for "x".
std::string FullName(const std::string& tensor);

class GraphDef {
 public:
  // Where its bytes lie. Those of a mapping come back from the file if their pages are released.
  enum class Storage { kOwned, kBorrowed, kMapped };

  // These throw unless it is a sound, binary GraphDef.
  explicit GraphDef(std::string graph_def);
  GraphDef(std::string_view graph_def, Storage storage);
  GraphDef(const GraphDef&) = delete;

  std::string_view serialized() const { return serialized_; }
  Storage storage() const { return storage_; }
  const Functions& functions() const { return functions_; }
  const std::vector<Node>& nodes() const { return nodes_; }

  // The node of a tensor. `source` says in an error who named it.
  const Node& Find(const std::string& tensor, const std::string& source) const;

  // The node "output", or else those that nothing reads.
  Names LikelyOutputs() const;
  // Their tensors. A call of a function has several, and an assertion none.
  Names LikelyOutputTensors() const;

  // The nodes that give `roots` from `fed`, in the graph's order.
  std::vector<const Node*> Needed(Names roots, const Names& fed, bool with_control_edges) const;

 private:
  void Parse();

  std::string owned_;
  std::string_view serialized_;
  Storage storage_ = Storage::kOwned;
  std::vector<Node> nodes_;
  Functions functions_;
  std::map<std::string, const Node*> by_name_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_GRAPHDEF_GRAPH_DEF_H_
