#include "tools/engine/schedule/padding.h"

#include <map>

#include "tools/engine/layers/padded_batches.h"

namespace graphpress {
namespace {

using Operation = Network::Operation;
// The samples and the tokens of each. A tensor with a grid is seen as [samples][tokens][any].
using Grid = std::pair<int64_t, int64_t>;
// Of a tensor, the tokens in a grid's ranges are read. Without a grid, all of it is.
using NeededTokens = std::optional<Grid>;

// The tensors that have the same grid share one set of ranges, which is wide enough for all.
struct Ranges {
  TokenRange always;
  std::vector<TokenFilter> filters;
  std::vector<int> masks;
  int id = -1;
};

// Names the finders in profiles.
const Node& FinderNode() {
  static const Node node = [] {
    Node named;
    named.name = "find_padding", named.op = "FindPadding";
    return named;
  }();
  return node;
}

class Padding {
 public:
  Padding(Network& network, const std::vector<Tensor>& tensors,
          const std::vector<Execution>& executions)
      : network_(network),
        tensors_(tensors),
        needs_(tensors.size()),
        is_read_(tensors.size()),
        skips_(tensors.size()),
        is_late_(tensors.size()),
        is_filtered_(tensors.size()) {
    for (size_t i = 0; i < executions.size(); ++i) {
      const Operation& operation = network.operations[i];
      skips_[operation.output] = executions[i].run_within != nullptr;
      is_late_[operation.output] = (executions[i].multiply_adds && skips_[operation.output]) ||
                                   std::any_of(operation.inputs.begin(), operation.inputs.end(),
                                               [&](int id) { return is_late_[id]; });
    }
  }

  bool Run() {
    for (const Network::Fetch& fetch : network_.fetches) Read(fetch.id, {});
    std::vector<Operation>& operations = network_.operations;
    std::for_each(operations.rbegin(), operations.rend(), [&](const auto& each) { Visit(each); });

    std::vector<Operation> finders;
    for (Operation& operation : operations) {
      const int id = operation.output;
      // What is computed from skipped tokens may be NaN, which a mask would let through.
      if (!is_late_[id] || !needs_[id] || !(skips_[id] || is_filtered_[id])) continue;
      const auto [samples, tokens] = *needs_[id];
      Ranges& ranges = ranges_[*needs_[id]];
      if (ranges.filters.empty()) continue;
      if (ranges.id < 0) {
        ranges.id = network_.tensor_count++;
        finders.push_back({&FinderNode(),
                           MakeTokenRangeFinder(samples, ranges.always, ranges.filters),
                           ranges.masks, ranges.id});
      }
      operation.layer = WithinRanges(operation.layer, tokens, skips_[id]);
      operation.inputs.push_back(ranges.id);
    }
    if (finders.empty()) return false;
    const auto first_late = std::stable_partition(
        operations.begin(), operations.end(), [&](const auto& x) { return !is_late_[x.output]; });
    operations.insert(first_late, finders.begin(), finders.end());
    return true;
  }

 private:
  // Codes are left whole, since whether a sample is an outlier depends on all its values.
  bool MaySkip(int id) const {
    return tensors_[id].type == DataType::kFloat && tensors_[id].Size() > 0;
  }

  void Read(int id, const NeededTokens& need) {
    needs_[id] = MaySkip(id) && (!is_read_[id] || needs_[id] == need) ? need : NeededTokens();
    is_read_[id] = true;
  }

  void Visit(const Operation& operation) {
    Inputs inputs;
    for (int id : operation.inputs) inputs.push_back(&tensors_[id]);
    const auto holds_codes = [](const Tensor* input) { return input->type == DataType::kUint8; };
    if (std::any_of(inputs.begin(), inputs.end(), holds_codes)) needs_[operation.output] = {};
    std::vector<NeededTokens> reads(inputs.size());
    if (is_late_[operation.output] && MaySkip(operation.output)) {
      HandBack(operation, inputs, reads);
      if (!reads[0]) reads[0] = NeedOfSlice(operation);
      Filter(operation, inputs, reads);
    }
    for (size_t k = 0; k < reads.size(); ++k) Read(operation.inputs[k], reads[k]);
  }

  // Where each token needs only the same token of an input, the input has the output's need.
  void HandBack(const Operation& operation, const Inputs& inputs,
                std::vector<NeededTokens>& reads) {
    NeededTokens& need = needs_[operation.output];
    if (!need) return;
    if (operation.layer->OnlyReshapes()) return void(reads[0] = need);
    const auto [samples, tokens] = *need;
    const Shape& shape = tensors_[operation.output].shape;
    // Either the samples and the tokens are the first two axes, or they are merged into the first.
    const bool is_merged = !shape.empty() && shape[0] == samples * tokens;
    const int axis = is_merged ? 0 : 1;
    std::vector<int> behind;
    if (is_merged || (shape.size() > 1 && Grid(shape[0], shape[1]) == *need &&
                      operation.layer->KeepsSamplesApart(inputs))) {
      behind = operation.layer->AxesBehind(inputs, shape.size(), axis);
    }
    if (behind.empty()) skips_[operation.output] = false;
    for (size_t k = 0; k < behind.size(); ++k) {
      const bool is_alike = behind[k] == axis && std::equal(shape.begin(), shape.begin() + axis + 1,
                                                            inputs[k]->shape.begin());
      if (is_alike) reads[k] = need;
    }
  }

  NeededTokens NeedOfSlice(const Operation& operation) {
    const Tensor& input = tensors_[operation.inputs[0]];
    const std::optional<Span> span = operation.layer->SpanCopied(input.shape);
    if (!span || !MaySkip(operation.inputs[0])) return {};
    const Grid grid = {input.Size() / (span->length * span->stride), span->length};
    TokenRange& always = ranges_[grid].always;
    always = always.JoinedWith({int32_t(span->first), int32_t(span->first + span->count)});
    return grid;
  }

  // The masks must be known before the first layer that skips.
  void Filter(const Operation& operation, const Inputs& inputs, std::vector<NeededTokens>& reads) {
    const std::optional<TokenFilter> filter = operation.layer->FilterOfTokens(inputs);
    const auto is_late = [&](int k) { return is_late_[operation.inputs[k]]; };
    const auto gains = [&](int k) { return is_late(k) && !reads[k]; };
    if (!filter || std::any_of(filter->masks.begin(), filter->masks.end(), is_late) ||
        std::none_of(filter->filtered.begin(), filter->filtered.end(), gains)) {
      return;
    }
    const Grid grid = {filter->samples, filter->tokens};
    Ranges& ranges = ranges_[grid];
    ranges.filters.push_back(*filter);
    for (int k : filter->masks) ranges.masks.push_back(operation.inputs[k]);
    for (int k : filter->filtered) reads[k] = grid, is_filtered_[operation.inputs[k]] = true;
  }

  Network& network_;
  const std::vector<Tensor>& tensors_;
  std::map<Grid, Ranges> ranges_;
  // These are by tensor.
  std::vector<NeededTokens> needs_;
  std::vector<bool> is_read_;
  std::vector<bool> skips_;    // Its layer can skip tokens.
  std::vector<bool> is_late_;  // It comes from a product that can.
  std::vector<bool> is_filtered_;
};

}  // namespace

bool SkipPadding(Network& network, const std::vector<Tensor>& tensors,
                 const std::vector<Execution>& executions) {
  return Padding(network, tensors, executions).Run();
}

}  // namespace graphpress
