// Reads Const nodes, and keeps the weights that several programs of one GraphDef share.

#ifndef GRAPHPRESS_TOOLS_ENGINE_GRAPH_CONSTANTS_H_
#define GRAPHPRESS_TOOLS_ENGINE_GRAPH_CONSTANTS_H_

#include <map>

#include "tools/engine/layers/constant.h"
#include "tools/engine/layers/layer.h"
#include "tools/kernels/weight_pages.h"

namespace graphpress {

// A large one is a view of the node's bytes.
SharedConstant ReadConstant(const Node& node);

// The GraphDef must outlive it. It serves one thread at a time.
class WeightStore {
 public:
  // If the GraphDef lies in a file's `mapping`, the pages of each weight go once it is packed.
  explicit WeightStore(const Kernels& kernels, std::string_view mapping = {})
      : kernels_(kernels), mapping_(mapping) {}

  const Kernels& kernels() const { return kernels_; }
  SharedConstant ConstantOf(const Node& node);
  // Packs the weights, unless this node had the same Consts before.
  std::shared_ptr<const Layer> LayerOf(const Node& node, const std::vector<SharedConstant>& weights,
                                       const Tensor* input_quantization);
  // The constant, or if it is a view, the one copy of it.
  SharedConstant Owned(const SharedConstant& constant);
  void ReleaseMapping() const { ReleasePages(mapping_.data(), mapping_.size()); }

 private:
  void ReleasePages(const void* data, size_t bytes) const;

  const Kernels& kernels_;
  std::string_view mapping_;
  std::map<SharedConstant, SharedConstant> owned_;
  std::map<const void*, SharedConstant> constants_;  // By the origins of their nodes.
  std::map<const Constant*, const void*> origins_;
  std::map<std::vector<const void*>, std::shared_ptr<const Layer>> layers_;
  std::map<SharedConstant, std::shared_ptr<const void>> copies_;
  WeightPages pages_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_GRAPH_CONSTANTS_H_
