// A whole graph, run by the engine alone.

#ifndef GRAPHPRESS_TOOLS_RUNTIME_MODEL_H_
#define GRAPHPRESS_TOOLS_RUNTIME_MODEL_H_

#include <mutex>
#include <optional>

#include "tools/engine/program.h"
#include "tools/graphdef/graph_def.h"

namespace graphpress {

// Of a tensor that can be fed: the number of its type in TensorFlow, and its shape if that is
// known.
struct Declaration {
  int64_t type_number;
  std::optional<Shape> shape;
};
Declaration Declared(const Node& node);

// Throws Unsupported unless the engine has all that these outputs need. It packs no weights.
void CheckSupport(const GraphDef& graph, Names input_names, const Names& output_names);

// It serves one thread at a time. Its copies share its weights, and have a state of their own.
class Model {
 public:
  // Without names of inputs, those are the Placeholders that the outputs need. Unless `threads` is
  // positive, it takes all CPUs. The graph must outlive it, but runs do not read bytes that the
  // graph does not own.
  Model(const GraphDef& graph, Names input_names, Names output_names, int threads);
  Model(const Model& other);
  // For other tensors of the same graph.
  Model(const Model& other, Names input_names, Names output_names);

  const Names& input_names() const { return loaded_->input_names; }
  const Names& output_names() const { return loaded_->output_names; }
  const Declaration& declaration(size_t input) const;
  bool has_state() const { return loaded_->program->has_state() || !feedbacks_.empty(); }
  void CopyState(const Model& from) { interpreter_->CopyState(*from.interpreter_); }
  void set_max_iterations(int64_t count) { max_iterations_ = count; }
  // From now on, the output is the input's next value. `name` tells it from other state.
  void FeedBack(size_t output, size_t input, std::string_view name);
  bool IsFedBack(size_t input) const { return FeedbackTo(input); }

  void SetInput(size_t index, const Tensor& tensor);  // Copies it.
  void Run(const Observe& observe = nullptr);
  // Runs on these inputs where they lie, in place of those that are set. It ignores those that
  // are fed back.
  void RunOn(std::vector<Tensor>& inputs);

  // Throws unless the last run succeeded, or the output is fed back and has a value.
  const Tensor& output(size_t index) const;

 private:
  struct Weights {
    explicit Weights(const GraphDef& graph);

    const GraphDef& graph;
    std::mutex mutex;
    WeightStore store;
  };

  struct Loaded {
    Loaded(std::shared_ptr<Weights> weights, Names inputs, Names outputs);

    std::shared_ptr<Weights> weights;
    Names input_names, output_names;
    std::vector<Declaration> declarations;
    std::unique_ptr<Program> program;
  };

  // A tensor in memory that is kept for the next one, if that fits.
  struct Held {
    void* Become(const Tensor& like);

    Tensor tensor;
    Buffer buffer;
    size_t capacity = 0;
  };

  Model(std::shared_ptr<const Loaded> loaded, int threads);
  void CheckInput(size_t index, const Tensor& tensor) const;
  const Feedback* FeedbackTo(size_t input) const;
  Tensor FirstState(size_t input, const std::vector<Tensor>& inputs) const;
  void Call(const std::vector<Tensor>& inputs, const Observe& observe);

  std::shared_ptr<const Loaded> loaded_;
  int threads_;
  int64_t max_iterations_ = kMaxIterations;
  std::unique_ptr<Interpreter> interpreter_;
  std::vector<Feedback> feedbacks_;
  std::vector<Held> inputs_, outputs_;
  std::vector<Tensor> feeds_;
  bool has_outputs_ = false;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_RUNTIME_MODEL_H_
