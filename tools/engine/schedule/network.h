// A run of layers with no branch or loop, as it is for certain input shapes.

#ifndef GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_NETWORK_H_
#define GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_NETWORK_H_

#include <algorithm>
#include <memory>
#include <vector>

#include "tools/engine/layers/constant.h"
#include "tools/engine/layers/layer.h"

namespace graphpress {

// Tensors are known by number: first the fed ones, then constants and layers' results as they come.
struct Network {
  struct Operation {
    const Node* node;  // It names the layer in errors and profiles.
    std::shared_ptr<const Layer> layer;
    std::vector<int> inputs;
    int output;
    int row_sums = -1;  // A second result, from Execution::give_row_sums.
  };

  struct ConstantTensor {
    int id;
    Tensor tensor;
    SharedConstant owner;
  };

  struct Fetch {
    int id;               // Of a layer's result. No two fetches have the same.
    bool keeps_outliers;  // Only other networks read it, and they take outliers' codes.
  };

  // By tensor. A fetch is a reader too.
  std::vector<int> CountReaders() const {
    std::vector<int> readers(tensor_count);
    for (const Operation& operation : operations) {
      for (int id : operation.inputs) ++readers[id];
    }
    for (const Fetch& fetch : fetches) ++readers[fetch.id];
    return readers;
  }

  // Removes the operations that have no layer, and returns whether there were any.
  bool DropEmptyOperations() {
    const size_t count = operations.size();
    const auto is_empty = [](const Operation& operation) { return !operation.layer; };
    operations.erase(std::remove_if(operations.begin(), operations.end(), is_empty),
                     operations.end());
    return operations.size() < count;
  }

  int feed_count = 0;
  int tensor_count = 0;
  std::vector<ConstantTensor> constants;
  std::vector<Operation> operations;
  std::vector<Fetch> fetches;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_SCHEDULE_NETWORK_H_
