#include <cstdio>

#include "tools/runtime/graphpress.h"
#include "tools/runtime/model.h"

using namespace graphpress;

struct graphpress_model {
  std::shared_ptr<const GraphDef> graph;
  Model model;
  std::vector<Tensor> inputs = {};  // Kept, so that a call allocates nothing.
};

namespace {

// Not a string, which could fail to allocate.
thread_local char last_error[8192];

template <typename Action>
graphpress_status Guarded(bool has_pointers, const Action& action) {
  const auto fail = [](graphpress_status status, const char* message) {
    std::snprintf(last_error, sizeof last_error, "%s", message);
    return status;
  };
  if (!has_pointers) return fail(GRAPHPRESS_INVALID, "an argument is null");
  try {
    action();
    return GRAPHPRESS_OK;
  } catch (const Unsupported& error) {
    return fail(GRAPHPRESS_UNSUPPORTED, error.what());
  } catch (const OutOfMemory& error) {
    return fail(GRAPHPRESS_OUT_OF_MEMORY, error.what());
  } catch (const std::bad_alloc&) {
    return fail(GRAPHPRESS_OUT_OF_MEMORY, OutOfMemory::kMessage);
  } catch (const std::exception& error) {
    return fail(GRAPHPRESS_INVALID, error.what());
  }
}

const char* NameAt(const Names& names, size_t index) {
  return index < names.size() ? names[index].c_str() : nullptr;
}

std::shared_ptr<const GraphDef> Parse(const void* graph_def, size_t bytes,
                                      GraphDef::Storage storage) {
  Require(bytes <= INT32_MAX, "the graph is over the 2 GB that a GraphDef can hold");
  return std::make_shared<GraphDef>(std::string_view(static_cast<const char*>(graph_def), bytes),
                                    storage);
}

Names InputNames(const char* inputs) { return Split(inputs ? inputs : "", ','); }

Names OutputNames(const GraphDef& graph, const char* outputs) {
  const Names names = outputs ? Split(outputs, ',') : graph.LikelyOutputTensors();
  Require(!names.empty(), "the graph has no clear output: name one");
  return names;
}

void Read(const graphpress_tensor& given, Tensor& tensor) {
  Require((given.shape || !given.rank) && (given.data || !given.bytes), "an argument is null");
  Require(given.rank >= 0, "a rank cannot be ", given.rank);
  tensor.type = ToDataType(given.type);
  tensor.shape.assign(given.shape, given.shape + given.rank);
  tensor.data = const_cast<void*>(given.data);
  Require(given.bytes == tensor.Bytes(), "shape ", tensor.shape, " of ", TypeName(tensor.type),
          " takes ", tensor.Bytes(), " bytes, not ", given.bytes);
}

graphpress_tensor ViewOf(const Tensor& tensor) {
  return {static_cast<int32_t>(tensor.type), static_cast<int32_t>(tensor.shape.size()),
          tensor.shape.data(), tensor.data, tensor.Bytes()};
}

graphpress_status Load(const void* graph_def, size_t bytes, GraphDef::Storage storage,
                       const char* inputs, const char* outputs, int threads,
                       graphpress_model** model) {
  if (model) *model = nullptr;
  return Guarded(graph_def && model, [&] {
    const std::shared_ptr<const GraphDef> graph = Parse(graph_def, bytes, storage);
    *model = new graphpress_model{
        graph, Model(*graph, InputNames(inputs), OutputNames(*graph, outputs), threads)};
  });
}

}  // namespace

const char* graphpress_last_error() { return last_error; }

graphpress_status graphpress_load(const void* graph_def, size_t bytes, const char* inputs,
                                  const char* outputs, int threads, graphpress_model** model) {
  return Load(graph_def, bytes, GraphDef::Storage::kOwned, inputs, outputs, threads, model);
}

graphpress_status graphpress_load_in_place(const void* graph_def, size_t bytes, int is_mapped_file,
                                           const char* inputs, const char* outputs, int threads,
                                           graphpress_model** model) {
  const auto storage = is_mapped_file ? GraphDef::Storage::kMapped : GraphDef::Storage::kBorrowed;
  return Load(graph_def, bytes, storage, inputs, outputs, threads, model);
}

graphpress_status graphpress_check(const void* graph_def, size_t bytes, const char* inputs,
                                   const char* outputs) {
  return Guarded(graph_def, [&] {
    const std::shared_ptr<const GraphDef> graph =
        Parse(graph_def, bytes, GraphDef::Storage::kBorrowed);
    CheckSupport(*graph, InputNames(inputs), OutputNames(*graph, outputs));
  });
}

graphpress_status graphpress_share(const graphpress_model* model, const char* inputs,
                                   const char* outputs, graphpress_model** other) {
  if (other) *other = nullptr;
  return Guarded(model && other, [&] {
    *other = new graphpress_model{model->graph, inputs || outputs
                                                    ? Model(model->model, InputNames(inputs),
                                                            OutputNames(*model->graph, outputs))
                                                    : Model(model->model)};
  });
}

const char* graphpress_op_name(int index) {
  const char* name = nullptr;
  Guarded(true, [&] {
    for (const auto& [key, op] : OpTable()) {
      if (key[0] != '_' && index-- == 0) name = op.name;  // Those are the passes' own.
    }
  });
  return name;
}

int graphpress_has_state(const graphpress_model* model) {
  return model && model->model.has_state();
}

graphpress_status graphpress_copy_state(const graphpress_model* from, graphpress_model* to) {
  return Guarded(from && to, [&] { to->model.CopyState(from->model); });
}

graphpress_status graphpress_feed_back(graphpress_model* model, int output, int input,
                                       const char* name) {
  return Guarded(model && name, [&] { model->model.FeedBack(output, input, name); });
}

const char* graphpress_input_name(const graphpress_model* model, int index) {
  return model ? NameAt(model->model.input_names(), index) : nullptr;
}

const char* graphpress_output_name(const graphpress_model* model, int index) {
  return model ? NameAt(model->model.output_names(), index) : nullptr;
}

graphpress_status graphpress_input_spec(const graphpress_model* model, int index,
                                        graphpress_tensor* spec) {
  return Guarded(model && spec, [&] {
    const auto& [type_number, shape] = model->model.declaration(index);
    *spec = {static_cast<int32_t>(StorageType(type_number)),
             shape ? static_cast<int32_t>(shape->size()) : -1, shape ? shape->data() : nullptr,
             nullptr, 0};
  });
}

graphpress_status graphpress_set_input(graphpress_model* model, int index,
                                       const graphpress_tensor* tensor) {
  return Guarded(model && tensor, [&] {
    Tensor given;
    Read(*tensor, given);
    model->model.SetInput(index, given);
  });
}

graphpress_status graphpress_run(graphpress_model* model) {
  return Guarded(model, [&] { model->model.Run(); });
}

graphpress_status graphpress_get_output(const graphpress_model* model, int index,
                                        graphpress_tensor* tensor) {
  return Guarded(model && tensor, [&] { *tensor = ViewOf(model->model.output(index)); });
}

graphpress_status graphpress_call(graphpress_model* model, const graphpress_tensor* inputs,
                                  graphpress_tensor* outputs) {
  return Guarded(model && outputs && (inputs || model->model.input_names().empty()), [&] {
    model->inputs.resize(model->model.input_names().size());
    for (size_t i = 0; i < model->inputs.size(); ++i) {
      if (!model->model.IsFedBack(i)) Read(inputs[i], model->inputs[i]);
    }
    model->model.RunOn(model->inputs);
    for (size_t i = 0; i < model->model.output_names().size(); ++i)
      outputs[i] = ViewOf(model->model.output(i));
  });
}

void graphpress_free(graphpress_model* model) { delete model; }
