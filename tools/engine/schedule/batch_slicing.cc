#include "tools/engine/schedule/batch_slicing.h"

#include <algorithm>

#include "tools/kernels/cpu.h"

namespace graphpress {

BatchSlicing::BatchSlicing(const Network& network, const std::vector<Tensor>& tensors)
    : is_sliced(tensors.size()) {
  if (!network.feed_count || tensors[0].shape.size() < 2 || tensors[0].shape[0] < 2) return;
  const int64_t batch = tensors[0].shape[0], cache = SecondLevelCacheBytes();
  const auto has_batch = [&](int id) {
    return tensors[id].shape.size() >= 2 && tensors[id].shape[0] == batch;
  };
  for (int id = 0; id < network.feed_count; ++id) {
    // A slice would not know which of a feed's outliers are its own.
    if (tensors[id].type == DataType::kUint8 && tensors[id].may_hold_outliers) return;
    is_sliced[id] = has_batch(id);
  }

  int64_t most_bytes = 0;
  for (size_t i = 0; i < network.operations.size(); ++i) {
    const Network::Operation& operation = network.operations[i];
    Inputs inputs;
    for (int id : operation.inputs) inputs.push_back(&tensors[id]);
    bool can_slice = operation.layer->KeepsSamplesApart(inputs) && has_batch(operation.output);
    bool reads_slice = false;
    int64_t bytes = tensors[operation.output].Bytes();
    for (int id : operation.inputs) {
      can_slice &= is_sliced[id] == has_batch(id);
      reads_slice |= is_sliced[id];
      if (is_sliced[id]) bytes += tensors[id].Bytes();
    }
    // Each slice reads the weights again, so large ones end the slicing.
    const int64_t weight_bytes = operation.layer->WeightBytes();
    if (!can_slice || !reads_slice || weight_bytes > std::max(bytes, cache)) break;
    is_sliced[operation.output] = true;
    if (operation.row_sums >= 0) is_sliced[operation.row_sums] = true;
    most_bytes = std::max(most_bytes, bytes);
    if (bytes > cache && bytes / batch > weight_bytes) operations = i + 1;
  }
  if (operations < 2) {
    operations = 0;
    return;
  }
  int64_t images = std::clamp<int64_t>(cache * batch / most_bytes, 1, batch);
  while (batch % images) --images;
  slices = batch / images;
}

}  // namespace graphpress
