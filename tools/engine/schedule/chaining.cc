#include "tools/engine/schedule/chaining.h"

#include "tools/engine/layers/weighted.h"
#include "tools/kernels/cpu.h"

namespace graphpress {
namespace {

// These are the costs between cores that share no cache. Where they do, a chain about breaks even.
constexpr float kBarrierCycles = 3000, kSharedByteCycles = 3;
// Layers that run apart share out their rows a little differently, so some change cores.
constexpr float kHandedByteCycles = 0.1;
// Bands are larger than a layer's own tasks, so one thread can relieve another less.
constexpr float kImbalance = 0.02;
constexpr float kLeastBandCycles = 2500;  // Less is not worth another thread.
constexpr size_t kMostLinks = 4;          // Longer chains compute too many rows twice.

struct ChainPlan {
  size_t length = 1;
  int bands = 0;
  float saved_cycles = 0;
};

float RowCycles(const ChainLink& link) {
  return link.filter.cycles_per_pixel * link.filter.window.x.output;
}

// For reading a row of the input that another thread reads too.
float SharedRowCycles(const ChainLink& link) {
  const Window& window = link.filter.window;
  const float bytes = ElementBytes(link.inputs[kWeightedInput]->type);
  return bytes * window.x.input * window.channels * kSharedByteCycles;
}

ChainPlan PlanChain(const std::vector<ChainLink>& links, int threads) {
  const int64_t cache = SecondLevelCacheBytes();
  int64_t live_bytes = 0, previous_bytes = 0, weight_bytes = 0;
  float work = 0, waits = 0;
  bool has_depthwise = false;
  for (const ChainLink& link : links) {
    const Axis& y = link.filter.window.y;
    work += RowCycles(link) * y.output;
    waits += kBarrierCycles + (y.Extent(1) - y.stride) * SharedRowCycles(link) / 2;
    // Larger tensors leave a core's own cache anyway.
    if (previous_bytes <= cache * threads / 2)
      waits += previous_bytes * kHandedByteCycles / threads;
    live_bytes = std::max<int64_t>(live_bytes, previous_bytes + link.output->Bytes());
    previous_bytes = link.output->Bytes();
    weight_bytes += link.filter.weight_bytes;
    has_depthwise |= link.filter.is_depthwise;
  }
  // A link's input and output must fit in the cache together. Fast cores can relieve slow ones
  // only if each has several bands.
  const int64_t rounds =
      std::max<int64_t>(DivideUp(live_bytes, cache * threads * 3 / 4), kCoresMayDiffer ? 4 : 1);
  const int64_t bands = rounds * threads;
  // Other layers have too much work for each byte to gain. Each band reads all the weights.
  if (!has_depthwise || weight_bytes > cache / 2 || bands > links.back().filter.window.y.output ||
      work < kLeastBandCycles * bands) {
    return {};
  }
  std::vector<float> loads(threads, kBarrierCycles + kImbalance * work / threads);
  for (int band = 0; band < bands; ++band) {
    const std::vector<RowRange> rows = RowsOfBand(links, band, bands);
    float& load = loads[band / rounds];
    load += (rows[0].count() - float(links[0].filter.window.y.input) / bands) *
            SharedRowCycles(links[0]) / rounds;
    for (size_t i = 0; i < links.size(); ++i) load += RowCycles(links[i]) * rows[i + 1].count();
  }
  return {links.size(), int(bands),
          work / threads + waits - *std::max_element(loads.begin(), loads.end())};
}

class ChainFinder {
 public:
  ChainFinder(const Network& network, std::vector<Tensor>& tensors)
      : network_(network),
        tensors_(tensors),
        readers_(network.CountReaders()),
        is_constant_(tensors.size()) {
    for (const Network::ConstantTensor& constant : network.constants)
      is_constant_[constant.id] = true;
  }

  // The longest chain that could start at `first`, and end before `end`.
  std::vector<ChainLink> LinksFrom(size_t first, size_t end) const {
    std::vector<ChainLink> links;
    for (size_t layer = first; layer < std::min(end, first + kMostLinks); ++layer) {
      std::optional<ChainLink> link = LinkAt(layer);
      if (!link || (layer > first && !Continues(layer, link->filter))) break;
      if (links.emplace_back(std::move(*link)).row_sums) break;
    }
    return links;
  }

 private:
  // Empty unless the layer can work on bands of its image.
  std::optional<ChainLink> LinkAt(size_t layer) const {
    const Network::Operation& operation = network_.operations[layer];
    Inputs inputs;
    for (int id : operation.inputs) inputs.push_back(&tensors_[id]);
    Tensor& output = tensors_[operation.output];
    if (output.shape.size() != 4 || output.shape[0] != 1 || !output.Size()) return {};
    std::optional<SlidingFilter> filter = operation.layer->AsSlidingFilter(inputs);
    if (!filter) return {};
    // Each band must read some rows, and leave none out.
    const Axis& y = filter->window.y;
    if (!y.input || std::max({y.pad_before, y.pad_after, y.stride - 1}) >= y.Extent(1)) return {};
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (i == kWeightedInput || i == kResidual) continue;
      if (!is_constant_[operation.inputs[i]]) return {};
      // A task may not throw, so a bad quantization is refused here.
      AtNode(operation.node->name, [&] { Quantization::Read(*inputs[i]); });
    }
    return ChainLink{std::move(*filter), std::move(inputs), &output,
                     operation.row_sums < 0 ? nullptr : &tensors_[operation.row_sums]};
  }

  bool Continues(size_t layer, const SlidingFilter& filter) const {
    const int id = network_.operations[layer - 1].output;
    return network_.operations[layer].inputs[kWeightedInput] == id && readers_[id] == 1 &&
           (filter.is_depthwise || filter.window.IsPointwise());
  }

  const Network& network_;
  std::vector<Tensor>& tensors_;
  std::vector<int> readers_;
  std::vector<bool> is_constant_;
};

}  // namespace

void FindChains(const Network& network, std::vector<Tensor>& tensors, size_t first, size_t end,
                int threads, std::vector<std::unique_ptr<FusedChain>>& chains) {
  if (threads == 1) return;
  const ChainFinder finder(network, tensors);
  // For each layer, the best start of a way to cut up the rest, and what that whole way saves.
  std::vector<ChainPlan> best(end + 1);
  for (size_t layer = end; layer-- > first;) {
    best[layer].saved_cycles = best[layer + 1].saved_cycles;
    for (auto links = finder.LinksFrom(layer, end); links.size() > 1; links.pop_back()) {
      ChainPlan plan = PlanChain(links, threads);
      plan.saved_cycles += best[layer + plan.length].saved_cycles;
      if (plan.saved_cycles > best[layer].saved_cycles) best[layer] = plan;
    }
  }
  for (size_t layer = first; layer < end; layer += best[layer].length) {
    if (!best[layer].bands) continue;
    chains[layer] = std::make_unique<FusedChain>(
        finder.LinksFrom(layer, layer + best[layer].length), best[layer].bands);
  }
}

}  // namespace graphpress
