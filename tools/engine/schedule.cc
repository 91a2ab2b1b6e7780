#include "tools/engine/schedule.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "tools/engine/arena.h"
#include "tools/engine/denormals.h"
#include "tools/engine/layers/outlier_step.h"

namespace graphpress {
namespace {

// Kernels overread codes, which is safe only in our own memory.
bool NeedsCopy(const Tensor& tensor) { return tensor.type == DataType::kUint8; }

void AddOutliers(const Tensor& slice, int index, int slices, Tensor& whole) {
  for (const auto& [part, quantization] : slice.outliers.by_part) {
    whole.outliers.by_part[index * slice.outliers.parts + part] = quantization;
    whole.outliers.parts = slices * slice.outliers.parts;
    whole.outliers.cause = slice.outliers.cause;
  }
}

}  // namespace

Schedule::Schedule(const Network& network, const Call& call)
    : network_(network), tensors_(network.tensor_count), steps_(network.operations.size()) {
  const MemoryLimit limit;
  Require(static_cast<int>(call.feeds.size()) == network.feed_count, "the graph takes ",
          network.feed_count, " inputs, not ", call.feeds.size());
  for (int i = 0; i < network.feed_count; ++i) {
    tensors_[i] = call.feeds[i];
    ElementCount(tensors_[i].shape);
  }
  for (const Network::Constant& constant : network.constants) {
    tensors_[constant.id] = constant.tensor;
  }
  PrepareSteps(tensors_, steps_.size(), call.threads);
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Network::Operation& operation = network.operations[i];
    runs_.push_back({operation.name.c_str(), operation.op.c_str(), 0,
                     static_cast<int64_t>(tensors_[operation.output].Bytes()),
                     steps_[i].multiply_adds});
  }
  // The caller allocates these, but the graph decides their size.
  for (int id : network.fetches) MemoryLimit::Count(tensors_[id].Bytes());
  SliceBatch(call.threads);
  FindWhereOutliersMayArise();
  uint64_t scratch_bytes = 0;
  for (const Step& step : steps_) scratch_bytes = std::max(scratch_bytes, step.scratch_bytes);
  scratch_bytes = RoundUp(scratch_bytes + kOverreadBytes, kCacheLineBytes);
  scratch_ = Buffer(scratch_bytes * call.threads);
  workers_ = {call.threads, scratch_.data(), static_cast<size_t>(scratch_bytes)};
  PlaceTensors();
}

void Schedule::PrepareSteps(std::vector<Tensor>& tensors, size_t count, int threads) {
  for (size_t i = 0; i < count; ++i) {
    const Network::Operation& operation = network_.operations[i];
    Inputs inputs;
    for (int id : operation.inputs) inputs.push_back(&tensors[id]);
    AtNode(operation.name, [&] {
      Tensor& output = tensors[operation.output];
      Step step = operation.layer->Prepare(inputs, output, threads);
      steps_[i] = output.Size() ? std::move(step) : Step();
    });
  }
}

// A clipped result is better than an error, so a layer makes outliers only where none can follow.
void Schedule::FindWhereOutliersMayArise() {
  for (Tensor& tensor : tensors_) tensor.may_hold_outliers = true;
  for (int id : network_.fetches) tensors_[id].may_hold_outliers = false;
  for (auto step = network_.operations.rbegin(); step != network_.operations.rend(); ++step) {
    const Tensor& output = tensors_[step->output];
    Inputs inputs;
    for (int id : step->inputs) inputs.push_back(&tensors_[id]);
    const auto suits = [&](const Tensor* input) {
      const int64_t samples = input->Samples();
      return samples == 1 || samples == output.Samples() ||
             (inputs.size() == 1 && samples && output.Samples() % samples == 0);
    };
    const bool hands_on = step->layer->KeepsImagesApart(inputs) && output.shape.size() >= 2 &&
                          std::all_of(inputs.begin(), inputs.end(), suits) &&
                          (output.type != DataType::kUint8 || output.may_hold_outliers);
    for (int id : step->inputs) tensors_[id].may_hold_outliers &= hands_on;
  }
  for (size_t id = 0; id < slice_tensors_.size(); ++id) {
    slice_tensors_[id].may_hold_outliers = tensors_[id].may_hold_outliers;
  }
}

void Schedule::SliceBatch(int threads) {
  slicing_.emplace(network_, tensors_);
  if (!slicing_->operations) return;
  slice_tensors_ = tensors_;
  for (int id = 0; id < network_.feed_count; ++id) {
    if (slicing_->is_sliced[id]) slice_tensors_[id].shape[0] /= slicing_->slices;
    windows_.push_back(id);
  }
  PrepareSteps(slice_tensors_, slicing_->operations, threads);
}

void Schedule::PlaceTensors() {
  const int sliced_steps = slicing_->operations, last_step = steps_.size();
  std::vector<int> last_uses(tensors_.size());
  for (int step = 0; step < last_step; ++step) {
    last_uses[network_.operations[step].output] = step;
    for (int id : network_.operations[step].inputs) last_uses[id] = step;
  }
  for (int id : network_.fetches) last_uses[id] = last_step;

  std::map<Tensor*, size_t> places;  // Among the lifetimes.
  std::vector<Lifetime> lifetimes;
  const auto place = [&](Tensor& tensor, int first_step, int last_step) {
    places[&tensor] = lifetimes.size();
    lifetimes.push_back({tensor.Bytes(), first_step, last_step});
  };
  // An output takes over the place of an input that nothing reads later, if its step allows.
  const auto place_output = [&](std::vector<Tensor>& tensors, int step) {
    const Network::Operation& operation = network_.operations[step];
    Tensor& output = tensors[operation.output];
    for (int id : operation.inputs) {
      const auto found = places.find(&tensors[id]);
      if (steps_[step].may_work_in_place && found != places.end() && last_uses[id] == step &&
          tensors[id].Bytes() == output.Bytes()) {
        places[&output] = found->second;
        lifetimes[found->second].last_step = last_uses[operation.output];
        return;
      }
    }
    place(output, step, last_uses[operation.output]);
  };
  // Whole tensors that the slices read or write must last through all their steps.
  for (int id = 0; id < network_.feed_count; ++id) {
    if (NeedsCopy(tensors_[id])) place(tensors_[id], 0, std::max(last_uses[id], sliced_steps - 1));
  }
  for (int step = 0; step < last_step; ++step) {
    const int id = network_.operations[step].output;
    if (last_uses[id] < sliced_steps) {
      place_output(slice_tensors_, step);
      continue;
    }
    if (step < sliced_steps) windows_.push_back(id);
    if (NeedsCopy(tensors_[id]) || last_uses[id] < last_step) {
      step < sliced_steps ? place(tensors_[id], 0, last_uses[id]) : place_output(tensors_, step);
    }
  }
  const ArenaLayout layout(lifetimes);
  arena_ = Buffer(layout.bytes);
  for (const auto& [tensor, index] : places) tensor->data = arena_.data() + layout.offsets[index];
}

bool Schedule::Suits(const Call& call) const {
  const auto same = [](const Tensor& a, const Tensor& b) {
    return a.type == b.type && a.shape == b.shape;
  };
  return call.threads == workers_.threads &&
         std::equal(call.feeds.begin(), call.feeds.end(), tensors_.begin(),
                    tensors_.begin() + network_.feed_count, same);
}

void Schedule::Run(const Call& call) {
  const DenormalsAsZero mode;
  // An empty tensor may come with no address, and steps add offsets to addresses.
  const auto or_arena = [&](void* data) { return data ? data : arena_.data(); };
  for (int id = 0; id < network_.feed_count; ++id) {
    const Tensor& feed = call.feeds[id];
    if (NeedsCopy(feed)) {
      std::copy_n(feed.As<uint8_t>(), feed.Bytes(), tensors_[id].As<uint8_t>());
    } else {
      tensors_[id].data = or_arena(feed.data);
    }
  }
  for (size_t i = 0; i < network_.fetches.size(); ++i) {
    Tensor& fetch = tensors_[network_.fetches[i]];
    if (!NeedsCopy(fetch)) fetch.data = or_arena(call.allocate(i, fetch));
  }
  for (size_t i = 0; call.observe && i < runs_.size(); ++i) runs_[i].nanoseconds = 0;
  for (int id : windows_) tensors_[id].outliers.by_part.clear();
  for (int slice = 0; slice < slicing_->slices; ++slice) {
    for (int id : windows_) {
      const size_t offset = slicing_->is_sliced[id] ? slice * slice_tensors_[id].Bytes() : 0;
      slice_tensors_[id].data = tensors_[id].As<uint8_t>() + offset;
    }
    RunSteps(0, slicing_->operations, call);
    for (int id : windows_) AddOutliers(slice_tensors_[id], slice, slicing_->slices, tensors_[id]);
  }
  RunSteps(slicing_->operations, steps_.size(), call);
  for (size_t i = 0; call.observe && i < runs_.size(); ++i) {
    if (steps_[i].run) call.observe(runs_[i]);
  }
  for (size_t i = 0; i < network_.fetches.size(); ++i) {
    const Tensor& fetch = tensors_[network_.fetches[i]];
    if (!NeedsCopy(fetch)) continue;
    RefuseOutliers(fetch);
    std::copy_n(fetch.As<uint8_t>(), fetch.Bytes(), static_cast<uint8_t*>(call.allocate(i, fetch)));
  }
}

void Schedule::RunSteps(size_t first, size_t end, const Call& call) {
  using Clock = std::chrono::steady_clock;
  for (size_t i = first; i < end; ++i) {
    if (!steps_[i].run) continue;
    const Clock::time_point start = call.observe ? Clock::now() : Clock::time_point();
    AtNode(network_.operations[i].name, [&] { steps_[i].run(workers_); });
    if (call.observe)
      runs_[i].nanoseconds += std::chrono::nanoseconds(Clock::now() - start).count();
  }
}

}  // namespace graphpress
