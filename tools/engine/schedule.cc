#include "tools/engine/schedule.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "tools/engine/arena.h"

namespace graphpress {
namespace {

// Kernels overread codes, which is safe only in our own memory.
bool NeedsCopy(const Tensor& tensor) { return tensor.type == DataType::kUint8; }

}  // namespace

Schedule::Schedule(const Network& network, const Call& call)
    : network_(network), tensors_(network.tensor_count) {
  Require(static_cast<int>(call.feeds.size()) == network.feed_count, "the graph takes ",
          network.feed_count, " inputs, not ", call.feeds.size());
  for (int i = 0; i < network.feed_count; ++i) {
    tensors_[i] = call.feeds[i];
    ElementCount(tensors_[i].shape);
  }
  for (const Network::Constant& constant : network.constants) {
    tensors_[constant.id] = constant.tensor;
  }
  size_t scratch_bytes = 0;
  for (const Network::Operation& operation : network.operations) {
    Inputs inputs;
    for (int id : operation.inputs) inputs.push_back(&tensors_[id]);
    AtNode(operation.name, [&] {
      Tensor& output = tensors_[operation.output];
      const Step step = operation.layer->Prepare(inputs, output, call.threads);
      steps_.push_back(output.Size() ? step : Step());
    });
    scratch_bytes = std::max(scratch_bytes, steps_.back().scratch_bytes);
  }
  scratch_bytes = RoundUp(scratch_bytes + kOverreadBytes, kCacheLineBytes);
  scratch_ = Buffer(scratch_bytes * call.threads);
  workers_ = {call.threads, scratch_.data(), scratch_bytes};
  PlaceTensors();
}

void Schedule::PlaceTensors() {
  std::vector<int> uses_left(tensors_.size());
  for (const Network::Operation& operation : network_.operations) {
    for (int id : operation.inputs) ++uses_left[id];
  }
  ArenaLayout layout;
  std::map<int, size_t> offsets;
  for (int id = 0; id < network_.feed_count; ++id) {
    if (NeedsCopy(tensors_[id])) offsets[id] = layout.Place(tensors_[id].Bytes());
  }
  for (const Network::Operation& operation : network_.operations) {
    const Tensor& output = tensors_[operation.output];
    if (NeedsCopy(output) || !IsFetched(operation.output)) {
      offsets[operation.output] = layout.Place(output.Bytes());
    }
    for (int id : operation.inputs) {
      if (--uses_left[id] == 0 && offsets.count(id) && !IsFetched(id)) layout.Release(offsets[id]);
    }
  }
  arena_ = Buffer(layout.bytes());
  for (const auto& [id, offset] : offsets) tensors_[id].data = arena_.data() + offset;
}

bool Schedule::IsFetched(int id) const {
  return std::count(network_.fetches.begin(), network_.fetches.end(), id);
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
  for (int id = 0; id < network_.feed_count; ++id) {
    const Tensor& feed = call.feeds[id];
    if (NeedsCopy(feed)) {
      std::copy_n(feed.As<uint8_t>(), feed.Bytes(), tensors_[id].As<uint8_t>());
    } else {
      tensors_[id].data = feed.data;
    }
  }
  for (size_t i = 0; i < network_.fetches.size(); ++i) {
    Tensor& fetch = tensors_[network_.fetches[i]];
    if (!NeedsCopy(fetch)) fetch.data = call.allocate(i, fetch);
  }
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (steps_[i].run) RunStep(i, call);
  }
  for (size_t i = 0; i < network_.fetches.size(); ++i) {
    const Tensor& fetch = tensors_[network_.fetches[i]];
    if (!NeedsCopy(fetch)) continue;
    std::copy_n(fetch.As<uint8_t>(), fetch.Bytes(), static_cast<uint8_t*>(call.allocate(i, fetch)));
  }
}

void Schedule::RunStep(size_t index, const Call& call) {
  using Clock = std::chrono::steady_clock;
  const Network::Operation& operation = network_.operations[index];
  const Clock::time_point start = call.observe ? Clock::now() : Clock::time_point();
  AtNode(operation.name, [&] { steps_[index].run(workers_); });
  if (!call.observe) return;
  call.observe({operation.name.c_str(), operation.op.c_str(),
                std::chrono::nanoseconds(Clock::now() - start).count(),
                static_cast<int64_t>(tensors_[operation.output].Bytes()),
                steps_[index].multiply_adds});
}

}  // namespace graphpress
