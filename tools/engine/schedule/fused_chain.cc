#include "tools/engine/schedule/fused_chain.h"

#include "tools/engine/layers/outlier_execution.h"
#include "tools/engine/layers/weighted.h"

namespace graphpress {
namespace {

int64_t RowElements(const Tensor& image) { return image.shape[2] * image.shape[3]; }

Tensor SomeRows(const Tensor& image, RowRange rows) {
  return {image.type, {1, rows.count(), image.shape[2], image.shape[3]}};
}

uint8_t* RowOf(const Tensor& image, int row) {
  return image.As<uint8_t>() + row * RowElements(image) * ElementBytes(image.type);
}

int EndOfInputs(const Axis& y, RowRange outputs) {
  return y.FirstInput(outputs.first) + y.Extent(outputs.count());
}

const UsualCodes* WatchOf(const ChainLink& link) {
  const bool watches = link.output->type == DataType::kUint8 && link.output->may_hold_outliers;
  return watches ? link.filter.usual_codes : nullptr;
}

}  // namespace

std::vector<RowRange> RowsOfBand(const std::vector<ChainLink>& links, int band, int bands) {
  const int64_t height = links.back().filter.window.y.output;
  std::vector<RowRange> rows(links.size() + 1);
  rows.back() = {int(height * band / bands), int(height * (band + 1) / bands)};
  for (size_t i = links.size(); i--;) {
    const Axis& y = links[i].filter.window.y;
    // Rows that a stride leaves unread still count in the search for outliers.
    rows[i] = {std::max(y.FirstInput(rows[i + 1].first), 0),
               band + 1 == bands ? y.input : std::min(EndOfInputs(y, rows[i + 1]), y.input)};
  }
  return rows;
}

FusedChain::FusedChain(std::vector<ChainLink> links, int bands)
    : links_(std::move(links)), bands_(bands), unusual_codes_(links_.size()) {
  for (int band = 0; band < bands; ++band) {
    const std::vector<RowRange> rows = RowsOfBand(links_, band, bands);
    for (size_t i = 0; i < length(); ++i) {
      if (band) steps_[steps_.size() - length()].end_of_own_rows = rows[i + 1].first;
      Prepare(links_[i], steps_.emplace_back(Step{rows[i], rows[i + 1], rows[i + 1].end}));
    }
  }
}

void FusedChain::Prepare(const ChainLink& link, Step& step) {
  Window window = link.filter.window;
  const Axis whole = window.y;
  window.pads_to_same = false;
  window.y.pad_before = std::max(-whole.FirstInput(step.output_rows.first), 0);
  window.y.pad_after = std::max(EndOfInputs(whole, step.output_rows) - whole.input, 0);
  Inputs inputs = link.inputs;
  inputs[kWeightedInput] = &(step.input = SomeRows(*inputs[kWeightedInput], step.input_rows));
  if (inputs.size() > kResidual)
    inputs[kResidual] = &(step.residual = SomeRows(*inputs[kResidual], step.output_rows));
  step.output.type = link.output->type;
  step.execution = link.filter.prepare_band(window, inputs, step.output);
  if (link.row_sums) step.execution.give_row_sums(step.row_sums);
  layer_scratch_bytes_ = std::max<size_t>(layer_scratch_bytes_, step.execution.scratch_bytes);
  if (&link == &links_.back()) return;
  size_t& bytes = band_bytes_[(&link - links_.data()) % 2];
  bytes = std::max<size_t>(bytes, RoundUp(step.output.Bytes() + kOverreadBytes, kCacheLineBytes));
}

bool FusedChain::Run(const Workers& workers) {
  for (size_t i = 0; i < length(); ++i) {
    const Inputs& inputs = links_[i].inputs;
    links_[i].output->outliers.by_part.clear();
    if (std::any_of(inputs.begin(), inputs.end(), HasOutliers)) return false;
    unusual_codes_[i].store(0, std::memory_order_relaxed);
  }
  workers.ForEach(bands_, [this](int band, uint8_t* scratch) { RunBand(band, scratch); });
  for (size_t i = 0; i < length(); ++i) {
    const UsualCodes* watch = WatchOf(links_[i]);
    if (watch && watch->AreTooMany(unusual_codes_[i], links_[i].output->Size())) return false;
  }
  return true;
}

void FusedChain::RunBand(int band, uint8_t* scratch) {
  void* input = RowOf(*links_[0].inputs[kWeightedInput], steps_[band * length()].input_rows.first);
  for (size_t i = 0; i < length(); ++i) {
    const ChainLink& link = links_[i];
    Step& step = steps_[band * length() + i];
    const int first = step.output_rows.first;
    step.input.data = input;
    if (link.inputs.size() > kResidual) step.residual.data = RowOf(*link.inputs[kResidual], first);
    if (link.row_sums) step.row_sums.data = RowOf(*link.row_sums, first);
    input = step.output.data =
        i + 1 < length() ? scratch + i % 2 * band_bytes_[0] : RowOf(*link.output, first);
    step.execution.run({1, scratch + band_bytes_[0] + band_bytes_[1], layer_scratch_bytes_});
    const UsualCodes* watch = WatchOf(link);
    const int64_t row = RowElements(step.output);
    const int unusual = watch ? watch->CountOthers(step.output.As<uint8_t>(), first * row,
                                                   step.end_of_own_rows * row, link.output->Size())
                              : 0;
    if (unusual) unusual_codes_[i].fetch_add(unusual, std::memory_order_relaxed);
  }
}

}  // namespace graphpress
