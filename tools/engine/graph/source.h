// The nodes that the importer reads: those of a GraphDef, of a function, or of a region.

#ifndef GRAPHPRESS_TOOLS_ENGINE_GRAPH_SOURCE_H_
#define GRAPHPRESS_TOOLS_ENGINE_GRAPH_SOURCE_H_

#include <map>

#include "tools/graphdef/node.h"

namespace graphpress {

// A loop in TensorFlow 1's form, by the names of its tensors.
struct Loop {
  struct Variable {
    std::string first, next;  // Its value before the loop, and after a turn.
    Names inside;             // The tensors that stand for it in a turn.
    Names exits;              // The nodes that give its last value.
  };

  std::vector<Variable> variables;  // What does not change has no `next`.
  std::string condition;
  Names waits_for;  // Control edges from outside.
};

class Source {
 public:
  Source(const std::vector<Node>& nodes, const Functions& functions, bool is_function = false);

  const Functions& functions() const { return functions_; }
  const Node* Find(const std::string& name) const;  // Null if there is none.

  // A function's parameter gets a name that no node has.
  Edge Parse(const std::string& tensor) const;

  // The loop that an Exit node leaves.
  const Loop& LoopOf(const Node& exit) const;

 private:
  const Node& Producer(const Node& reader, size_t input) const;
  Loop ReadLoop(std::string_view frame) const;

  const std::vector<Node>& nodes_;
  const Functions& functions_;
  bool is_function_;
  std::map<std::string_view, const Node*> by_name_;
  mutable std::map<std::string_view, Loop> loops_;
  mutable std::multimap<std::string, const Node*> loop_readers_;  // The loop ops that read a node.
  mutable std::multimap<std::string_view, const Node*> enters_;   // By frame.
};

// What an Int8Region holds. The node's bytes must outlive it.
struct Region {
  explicit Region(const Node& node);  // Throws unless this release reads its format and ops.

  Names inputs, outputs;
  size_t weight_count = 0;  // The last inputs are constants, which other regions share.
  std::vector<Node> nodes;
  Functions functions;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_GRAPH_SOURCE_H_
