#include "tools/engine/schedule/schedule.h"

#include <algorithm>
#include <chrono>

#include "tools/engine/layers/outlier_execution.h"
#include "tools/engine/schedule/arena.h"
#include "tools/engine/schedule/chaining.h"
#include "tools/engine/schedule/gates.h"
#include "tools/engine/schedule/means.h"
#include "tools/engine/schedule/narrowing.h"
#include "tools/engine/schedule/padding.h"
#include "tools/engine/schedule/residuals.h"

namespace graphpress {
namespace {

void AddOutliers(const Tensor& slice, int index, int slices, Tensor& whole) {
  for (const auto& [part, quantization] : slice.outliers.by_part) {
    whole.outliers.by_part[index * slice.outliers.parts + part] = quantization;
    whole.outliers.parts = slices * slice.outliers.parts;
    whole.outliers.usual = slice.outliers.usual, whole.outliers.cause = slice.outliers.cause;
  }
}

}  // namespace

Schedule::Schedule(Network network, const Inputs& feeds, int threads)
    : network_(std::move(network)),
      tensors_(network_.tensor_count),
      executions_(network_.operations.size()),
      workers_{threads, nullptr, 0} {
  const MemoryLimit limit;
  for (int i = 0; i < network_.feed_count; ++i) tensors_[i] = *feeds[i];
  for (const Network::ConstantTensor& constant : network_.constants) {
    tensors_[constant.id] = constant.tensor;
  }
  PrepareLayers(tensors_, executions_.size());
  const auto prepare_again = [&] {
    tensors_.resize(network_.tensor_count);
    executions_.resize(network_.operations.size());
    PrepareLayers(tensors_, executions_.size());
  };
  if (Narrow(network_, tensors_)) prepare_again();
  if (FuseGates(network_, tensors_, executions_)) prepare_again();
  if (FuseResiduals(network_, tensors_, executions_)) prepare_again();
  if (SkipPadding(network_, tensors_, executions_)) prepare_again();
  if (FuseMeans(network_, tensors_, executions_)) prepare_again();
  for (const Tensor& tensor : tensors_) is_overread_.push_back(tensor.type == DataType::kUint8);
  for (size_t i = 0; i < executions_.size(); ++i) {
    const Network::Operation& operation = network_.operations[i];
    runs_.push_back({operation.node->name.c_str(), operation.node->op.c_str(), 0,
                     static_cast<int64_t>(tensors_[operation.output].Bytes()),
                     executions_[i].multiply_adds});
    if (!executions_[i].overreads_floats) continue;
    for (int id : operation.inputs) is_overread_[id] = true;
  }
  // The caller allocates these, but the graph decides their size.
  for (const Network::Fetch& fetch : network_.fetches)
    MemoryLimit::Count(tensors_[fetch.id].Bytes());
  SliceBatch();
  FindWhereOutliersMayArise();
  chains_.resize(executions_.size());
  if (slicing_->operations)
    FindChains(network_, slice_tensors_, 0, slicing_->operations, threads, chains_);
  FindChains(network_, tensors_, slicing_->operations, executions_.size(), threads, chains_);
  uint64_t scratch_bytes = 0;
  for (const auto& chain : chains_)
    scratch_bytes = std::max<uint64_t>(scratch_bytes, chain ? chain->scratch_bytes() : 0);
  for (const Execution& each : executions_)
    scratch_bytes = std::max(scratch_bytes, each.scratch_bytes);
  scratch_bytes = RoundUp(scratch_bytes + kOverreadBytes, kCacheLineBytes);
  arena_bytes_ = PlaceTensors();
  MemoryLimit::Count(arena_bytes_ + scratch_bytes * threads);
  workspace_bytes_ = Addressable(arena_bytes_ + scratch_bytes * threads);
  workers_.scratch_bytes = scratch_bytes;
}

void Schedule::PrepareLayers(std::vector<Tensor>& tensors, size_t count) {
  for (size_t i = 0; i < count; ++i) {
    const Network::Operation& operation = network_.operations[i];
    Inputs inputs;
    for (int id : operation.inputs) inputs.push_back(&tensors[id]);
    AtNode(operation.node->name, [&] {
      Tensor& output = tensors[operation.output];
      Execution execution = operation.layer->Prepare(inputs, output, workers_.threads);
      if (operation.row_sums >= 0) execution.give_row_sums(tensors[operation.row_sums]);
      executions_[i] = output.Size() ? std::move(execution) : Execution();
    });
  }
}

// A clipped result is better than an error, so a layer makes outliers only where none can follow.
void Schedule::FindWhereOutliersMayArise() {
  for (Tensor& tensor : tensors_) tensor.may_hold_outliers = true;
  for (const auto [id, keeps_outliers] : network_.fetches)
    tensors_[id].may_hold_outliers = keeps_outliers;
  for (auto each = network_.operations.rbegin(); each != network_.operations.rend(); ++each) {
    const Tensor& output = tensors_[each->output];
    Inputs inputs;
    for (int id : each->inputs) inputs.push_back(&tensors_[id]);
    const auto suits = [&](const Tensor* input) {
      const int64_t samples = input->Samples();
      if (samples == 1 || samples == output.Samples()) return true;
      if (inputs.size() > 1 || !samples || !output.Samples()) return false;
      // Among many small parts, some would raise a false alarm for the sample that they join.
      constexpr int64_t kLeastCodesToJoin = 4096;
      return output.Samples() % samples == 0 ||
             (samples % output.Samples() == 0 && input->Size() / samples >= kLeastCodesToJoin);
    };
    const bool hands_on = each->layer->KeepsSamplesApart(inputs) && output.shape.size() >= 2 &&
                          std::all_of(inputs.begin(), inputs.end(), suits) &&
                          (output.type != DataType::kUint8 || output.may_hold_outliers);
    for (int id : each->inputs) tensors_[id].may_hold_outliers &= hands_on;
  }
  for (size_t id = 0; id < slice_tensors_.size(); ++id) {
    slice_tensors_[id].may_hold_outliers = tensors_[id].may_hold_outliers;
  }
}

void Schedule::SliceBatch() {
  slicing_.emplace(network_, tensors_);
  if (!slicing_->operations) return;
  slice_tensors_ = tensors_;
  for (int id = 0; id < network_.feed_count; ++id) {
    if (slicing_->is_sliced[id]) slice_tensors_[id].shape[0] /= slicing_->slices;
    windows_.push_back(id);
  }
  PrepareLayers(slice_tensors_, slicing_->operations);
}

// A chain of updates that ends in a fetch works in the fetch's memory from its start.
void Schedule::FollowUpdates(const std::vector<int>& producers, const std::vector<int>& last_uses) {
  for (const Network::Fetch& fetch : network_.fetches) {
    int& feed = updated_feeds_.emplace_back(-1);
    for (int layer = producers[fetch.id]; layer >= 0 && executions_[layer].updates_first_input;) {
      const int id = network_.operations[layer].inputs[0];
      if (last_uses[id] != layer || is_overread_[id] || is_overread_[fetch.id]) break;
      if (id < network_.feed_count) feed = id;
      if ((layer = producers[id]) >= 0) hosts_[id] = {fetch.id, 0};
    }
  }
}

// What is only reshaped or concatenated into a fetch, as a detector's heads are, is written there.
void Schedule::FollowCopies(const std::vector<int>& producers, const std::vector<int>& last_uses) {
  const int end = executions_.size();
  for (int layer = end - 1; layer >= int(slicing_->operations); --layer) {
    const Network::Operation& operation = network_.operations[layer];
    const Execution& execution = executions_[layer];
    const bool is_fetch = last_uses[operation.output] == end && !is_overread_[operation.output];
    if (!is_fetch && !hosts_.count(operation.output)) continue;
    Host host = is_fetch ? Host{operation.output, 0} : hosts_[operation.output];
    const size_t copied = execution.joins_inputs ? operation.inputs.size() : execution.is_view;
    for (size_t i = 0; i < copied; host.offset += tensors_[operation.inputs[i++]].Bytes()) {
      const int id = operation.inputs[i];
      if (producers[id] >= 0 && last_uses[id] == layer && !is_overread_[id])
        hosts_.emplace(id, host);
    }
  }
}

size_t Schedule::PlaceTensors() {
  const int sliced_layers = slicing_->operations, last_layer = executions_.size();
  std::vector<int> last_uses(tensors_.size());
  for (int layer = 0; layer < last_layer; ++layer) {
    last_uses[network_.operations[layer].output] = layer;
    for (int id : network_.operations[layer].inputs) last_uses[id] = layer;
  }
  // A chain still reads its inputs while it writes its result, and may have to start again.
  for (int first = 0; first < last_layer; ++first) {
    const int end = chains_[first] ? first + chains_[first]->length() : first;
    for (int layer = first; layer < end; ++layer) {
      for (int id : network_.operations[layer].inputs) {
        if (layer == first || id != network_.operations[layer - 1].output)
          last_uses[id] = std::max(last_uses[id], end - 1);
      }
    }
  }
  for (const Network::Fetch& fetch : network_.fetches) last_uses[fetch.id] = last_layer;
  std::vector<int> producers(tensors_.size(), -1);  // The layer that writes each tensor whole.
  for (int layer = sliced_layers; layer < last_layer; ++layer) {
    producers[network_.operations[layer].output] = layer;
  }
  FollowUpdates(producers, last_uses);
  FollowCopies(producers, last_uses);

  std::map<Tensor*, size_t> places;  // Among the lifetimes.
  std::vector<Lifetime> lifetimes;
  const auto place = [&](Tensor& tensor, int first_layer, int last_layer) {
    places[&tensor] = lifetimes.size();
    lifetimes.push_back({tensor.Bytes(), first_layer, last_layer});
  };
  // An output takes over a place that nothing reads later, if its layer allows. A view shares one.
  const auto place_output = [&](std::vector<Tensor>& tensors, int layer) {
    const Network::Operation& operation = network_.operations[layer];
    const Execution& execution = executions_[layer];
    Tensor& output = tensors[operation.output];
    for (int id : operation.inputs) {
      const auto found = places.find(&tensors[id]);
      if (found == places.end() || tensors[id].Bytes() != output.Bytes()) continue;
      int& last_use = lifetimes[found->second].last_layer;
      const bool is_first = id == operation.inputs[0];
      const bool may_overwrite =
          execution.may_work_in_place || (execution.updates_first_input && is_first);
      if ((execution.is_view && is_first) || (may_overwrite && last_use == layer)) {
        places[&output] = found->second;
        last_use = std::max(last_use, last_uses[operation.output]);
        return;
      }
    }
    place(output, layer, last_uses[operation.output]);
  };
  // Whole tensors that the slices read or write must last through all their layers.
  for (int id = 0; id < network_.feed_count; ++id) {
    if (is_overread_[id]) place(tensors_[id], 0, std::max(last_uses[id], sliced_layers - 1));
  }
  for (int layer = 0; layer < last_layer; ++layer) {
    const int id = network_.operations[layer].output, sums = network_.operations[layer].row_sums;
    if (sums >= 0) {
      const bool is_window = layer < sliced_layers && last_uses[sums] >= sliced_layers;
      if (is_window) windows_.push_back(sums);
      place((last_uses[sums] < sliced_layers ? slice_tensors_ : tensors_)[sums],
            is_window ? 0 : layer, last_uses[sums]);
    }
    if (last_uses[id] < sliced_layers) {
      place_output(slice_tensors_, layer);
      continue;
    }
    if (layer < sliced_layers) windows_.push_back(id);
    if (hosts_.count(id)) continue;
    if (is_overread_[id] || last_uses[id] < last_layer) {
      layer < sliced_layers ? place(tensors_[id], 0, last_uses[id]) : place_output(tensors_, layer);
    }
  }
  const ArenaLayout layout(lifetimes, workers_.threads);
  for (const auto& [tensor, index] : places) offsets_.emplace_back(tensor, layout.offsets[index]);
  return layout.bytes;
}

bool Schedule::Suits(const Inputs& feeds, int threads) const {
  const auto same = [](const Tensor* a, const Tensor& b) {
    return a->type == b.type && a->shape == b.shape;
  };
  return threads == workers_.threads &&
         std::equal(feeds.begin(), feeds.end(), tensors_.begin(), same);
}

void Schedule::MoveTo(uint8_t* workspace) {
  for (const auto& [tensor, offset] : offsets_) tensor->data = workspace + offset;
  workers_.scratch = workspace + arena_bytes_;
  workspace_ = workspace;
}

void Schedule::Run(const Inputs& feeds, const Allocate& allocate, uint8_t* workspace,
                   const Observe& observe) {
  if (workspace != workspace_) MoveTo(workspace);
  // An empty tensor may come with no address, and layers add offsets to addresses.
  const auto or_workspace = [&](void* data) { return data ? data : workspace; };
  for (int id = 0; id < network_.feed_count; ++id) {
    const Tensor& feed = *feeds[id];
    if (is_overread_[id]) {
      std::copy_n(feed.As<uint8_t>(), feed.Bytes(), tensors_[id].As<uint8_t>());
      tensors_[id].outliers = feed.outliers;
    } else {
      tensors_[id].data = or_workspace(feed.data);
    }
  }
  for (size_t i = 0; i < network_.fetches.size(); ++i) {
    const int id = network_.fetches[i].id;
    if (!is_overread_[id]) tensors_[id].data = or_workspace(allocate(i, tensors_[id]));
  }
  for (const auto [id, host] : hosts_)
    tensors_[id].data = tensors_[host.id].As<char>() + host.offset;
  for (size_t i = 0; observe && i < runs_.size(); ++i) runs_[i].nanoseconds = 0;
  for (int id : windows_) tensors_[id].outliers.by_part.clear();
  for (int slice = 0; slice < slicing_->slices; ++slice) {
    for (int id : windows_) {
      const size_t offset = slicing_->is_sliced[id] ? slice * slice_tensors_[id].Bytes() : 0;
      slice_tensors_[id].data = tensors_[id].As<uint8_t>() + offset;
    }
    RunLayers(0, slicing_->operations, observe != nullptr);
    for (int id : windows_) AddOutliers(slice_tensors_[id], slice, slicing_->slices, tensors_[id]);
  }
  RunLayers(slicing_->operations, executions_.size(), observe != nullptr);
  for (size_t i = 0; observe && i < runs_.size(); ++i) {
    if (executions_[i].run) observe(runs_[i]);
  }
  for (size_t i = 0; i < network_.fetches.size(); ++i) {
    const auto [id, keeps_outliers] = network_.fetches[i];
    if (!is_overread_[id]) continue;
    const Tensor& fetch = tensors_[id];
    if (!keeps_outliers) RefuseOutliers(fetch);
    std::copy_n(fetch.As<uint8_t>(), fetch.Bytes(), static_cast<uint8_t*>(allocate(i, fetch)));
  }
}

void Schedule::RunLayers(size_t first, size_t end, bool is_timed) {
  using Clock = std::chrono::steady_clock;
  for (size_t i = first; i < end; ++i) {
    if (!executions_[i].run) continue;
    if (chains_[i] && !is_timed && chains_[i]->Run(workers_)) {
      i += chains_[i]->length() - 1;
      continue;
    }
    const Clock::time_point start = is_timed ? Clock::now() : Clock::time_point();
    AtNode(network_.operations[i].node->name, [&] { executions_[i].run(workers_); });
    if (is_timed) runs_[i].nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
  }
}

}  // namespace graphpress
