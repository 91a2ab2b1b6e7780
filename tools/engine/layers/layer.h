// What the engine asks of each op.

#ifndef GRAPHPRESS_TOOLS_ENGINE_LAYERS_LAYER_H_
#define GRAPHPRESS_TOOLS_ENGINE_LAYERS_LAYER_H_

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "tools/engine/layers/token_ranges.h"
#include "tools/engine/layers/window.h"
#include "tools/engine/threads/thread_pool.h"
#include "tools/graphdef/error.h"
#include "tools/graphdef/node.h"
#include "tools/graphdef/tensor.h"
#include "tools/kernels/kernels.h"

namespace graphpress {

using Inputs = std::vector<const Tensor*>;

// The threads of one call, each with scratch memory of its own.
struct Workers {
  // Calls task(index, scratch) for each index below count.
  template <typename Task>
  void ForEach(int count, const Task& task) const {
    const auto run = [&](int index, int thread) { task(index, scratch + thread * scratch_bytes); };
    const TaskFunction function = [](const void* context, int index, int thread) {
      (*static_cast<decltype(&run)>(context))(index, thread);
    };
    RunTasks(threads, count, function, &run);
  }

  // Calls task(part, step, scratch) for all parts of each step in turn.
  template <typename Task>
  void ForEachStep(int parts, int steps, const Task& task) const {
    const auto run = [&](int part, int step, int thread) {
      task(part, step, scratch + thread * scratch_bytes);
    };
    const StepFunction function = [](const void* context, int part, int step, int thread) {
      (*static_cast<decltype(&run)>(context))(part, step, thread);
    };
    RunSteps(threads, parts, steps, function, &run);
  }

  int threads;
  uint8_t* scratch;
  size_t scratch_bytes;
};

// With a tensor's elements seen as [any][length][stride], some places along the middle axis.
struct Span {
  int64_t length, stride, first, count;
};

// A layer prepared for certain input shapes. One call uses it at a time, so it may keep state.
// It is not run if its output is empty.
struct Execution {
  std::function<void(const Workers&)> run;
  uint64_t scratch_bytes = 0;
  int64_t multiply_adds = 0;
  bool may_work_in_place = false;  // The output may lie just where an input of its size does.
  // Optional: `run`, which also tells whether its floats lay within the node's input bounds.
  std::function<bool(const Workers&)> run_and_check = nullptr;
  bool overreads_floats = false;  // Its inputs must then lie in the engine's own memory.
  // Optional: `run`, which may leave the output unwritten outside the ranges.
  std::function<void(const Workers&, const TokenRanges&)> run_within = nullptr;
  // The output is the first input with a few values changed. That is cheap if both share a place.
  bool updates_first_input = false;
  bool is_view =
      false;  // The output has the first input's bytes, so both may always share a place.
  // The output has all inputs' bytes in turn. An input that lies there already is not copied.
  bool joins_inputs = false;
  // Optional: makes every run add these floats to its results. They have the output's shape.
  // A layer that offers this does so for a part of the batch too.
  std::function<void(const Tensor&)> take_addends = nullptr;
  // Optional, and likewise: makes every run first multiply its input by these floats. They have
  // the input's shape, or else each sample has one for each channel.
  std::function<void(const Tensor&)> take_gate = nullptr;
  // Optional: makes every run also write the sum of each row of its images to these floats, which
  // it shapes as images that are one pixel wide.
  std::function<void(Tensor&)> give_row_sums = nullptr;
  // Optional: `run` on the calling thread, which may leave the output unwritten outside the span.
  // It is for a span that runs again and again, so that its weights stay in the thread's cache.
  std::function<void(const Span&, uint8_t* scratch)> run_span = nullptr;

  static Execution InPlace(std::function<void(const Workers&)> run) {
    return {std::move(run), 0, 0, true};
  }
};

// Some inputs of a layer are masks, which can keep whole tokens of others from its result.
struct TokenFilter {
  std::vector<int> filtered, masks;  // Among the inputs.
  int64_t samples, tokens;           // The first two axes of the filtered inputs.
  // The tokens that get through.
  std::function<TokenRange(const Tensor* const* masks, int64_t sample)> find;
};

class UsualCodes;

// What a schedule needs to run a convolution on bands of one image's rows.
struct SlidingFilter {
  Window window;  // Over the whole image.
  bool is_depthwise;
  int64_t weight_bytes;
  float cycles_per_pixel;  // Roughly.
  // Like Layer::Prepare, for one thread and another window. It takes and finds no outliers.
  std::function<Execution(const Window&, const Inputs&, Tensor& output)> prepare_band;
  const UsualCodes* usual_codes = nullptr;  // Null unless the results may show an outlier.
};

// A node's attributes and packed weights, shared by all shapes and calls.
class Layer {
 public:
  virtual ~Layer() = default;

  // Checks the inputs, of which there is at least one, and sets the output's type and shape. The
  // tensors stay where they are for the life of the execution, but have data only while it runs.
  // A layer that rounds gives floats instead, if the output's type is float already.
  virtual Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const = 0;

  // True if the samples of a batch are independent, for inputs that Prepare took, whatever the
  // batch's size. Inputs of rank 1, or with one sample, are shared by all samples.
  virtual bool KeepsSamplesApart(const Inputs&) const { return false; }
  virtual int64_t WeightBytes() const { return 0; }

  // These let a schedule compute only the part of a tensor that is read.
  // Empty, unless each place along an axis of the output needs only the same place of the inputs.
  // Then it is each input's axis for that, or below zero if it has none.
  virtual std::vector<int> AxesBehind(const Inputs&, int /*rank*/, int /*axis*/) const {
    return {};
  }
  virtual bool OnlyReshapes() const { return false; }
  virtual std::optional<Span> SpanCopied(const Shape&) const { return {}; }
  virtual std::optional<TokenFilter> FilterOfTokens(const Inputs&) const { return {}; }

  // If it is one operation on two tensors of floats.
  virtual std::optional<Arithmetic> OnlyCalculates() const { return {}; }

  // If it sums the pixels of such images: a layer that does so from the sums of their rows.
  virtual std::unique_ptr<Layer> OverRowSums(const Shape&) const { return nullptr; }

  // For inputs that Prepare took, and of which it made an image.
  virtual std::optional<SlidingFilter> AsSlidingFilter(const Inputs&) const { return {}; }
};

struct LayerSource {
  const Node& node;
  const Inputs& constants;  // The inputs that LayerType marks, with data; it may be unaligned.
  const Kernels& kernels;
  // Optional. It gives an aligned copy of a constant, the same for all layers that ask.
  std::function<std::shared_ptr<const void>(int constant)> shared_copy = nullptr;
  // Null unless it is a constant. It may guide how weights are packed, but never a result.
  const Tensor* input_quantization = nullptr;
};

// What a layer does with codes. Inputs are counted as Prepare gets them.
enum class CodeUse {
  kNone,
  kReshapes,  // They stay as they are.
  kMoves,     // They keep their quantization.
  kWidens,    // They become floats.
  kRounds,    // Each operand is followed by its quantization, and the output's is last.
  kWeighted,  // The same, but the output's is third.
  kJoins,     // All operands, then their quantizations, then the output's.
};

struct LayerType {
  const char* op;
  std::unique_ptr<Layer> (*construct)(const LayerSource& source);
  // Inputs [first_constant, first_constant + constant_count) are read once, by `Make`. Prepare
  // gets the others.
  int first_constant;
  int constant_count;
  CodeUse codes;

  std::unique_ptr<Layer> Make(const LayerSource& source) const;
  bool IsConstant(int input) const {
    return input >= first_constant && input < first_constant + constant_count;
  }
  void CheckInputCount(size_t count) const {
    Require(count >= std::max<size_t>(first_constant + constant_count, 1), "it has too few inputs");
  }
};

const std::vector<LayerType>& LayerTypes();
const LayerType& FindLayerType(std::string_view op);  // Throws if there is none.

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_LAYERS_LAYER_H_
