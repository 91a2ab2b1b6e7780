#include <cstdio>

#include "tools/runtime/graphpress.h"
#include "tools/runtime/model.h"

using namespace graphpress;

struct graphpress_model {
  std::optional<Graph> graph;
  std::optional<Model> model;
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

}  // namespace

const char* graphpress_last_error() { return last_error; }

graphpress_status graphpress_load(const void* graph_def, size_t bytes, const char* inputs,
                                  const char* outputs, int threads, graphpress_model** model) {
  if (model) *model = nullptr;
  return Guarded(graph_def && model, [&] {
    Require(bytes <= INT32_MAX, "the graph is over the 2 GB that a GraphDef can hold");
    auto loaded = std::make_unique<graphpress_model>();
    const Graph& graph =
        loaded->graph.emplace(std::string(static_cast<const char*>(graph_def), bytes));
    const Names fetches = outputs ? Split(outputs, ',') : graph.LikelyOutputs();
    Require(!fetches.empty(), "the graph has no clear output: name one");
    loaded->model.emplace(graph, Split(inputs ? inputs : "", ','), fetches, threads);
    *model = loaded.release();
  });
}

const char* graphpress_input_name(const graphpress_model* model, int index) {
  return model ? NameAt(model->model->input_names(), index) : nullptr;
}

const char* graphpress_output_name(const graphpress_model* model, int index) {
  return model ? NameAt(model->model->output_names(), index) : nullptr;
}

graphpress_status graphpress_set_input(graphpress_model* model, int index,
                                       const graphpress_tensor* tensor) {
  const bool has_pointers =
      model && tensor && (tensor->shape || !tensor->rank) && (tensor->data || !tensor->bytes);
  return Guarded(has_pointers, [&] {
    Require(tensor->rank >= 0, "a rank cannot be ", tensor->rank);
    const Tensor given = {ToDataType(tensor->type),
                          {tensor->shape, tensor->shape + tensor->rank},
                          const_cast<void*>(tensor->data)};
    Require(tensor->bytes == given.Bytes(), "shape ", ToString(given.shape), " of ",
            TypeName(given.type), " takes ", given.Bytes(), " bytes, not ", tensor->bytes);
    model->model->SetInput(index, given);
  });
}

graphpress_status graphpress_run(graphpress_model* model) {
  return Guarded(model, [&] { model->model->Run(); });
}

graphpress_status graphpress_get_output(const graphpress_model* model, int index,
                                        graphpress_tensor* tensor) {
  return Guarded(model && tensor, [&] {
    const Tensor& output = model->model->output(index);
    *tensor = {static_cast<int32_t>(output.type), static_cast<int32_t>(output.shape.size()),
               output.shape.data(), output.data, output.Bytes()};
  });
}

void graphpress_free(graphpress_model* model) { delete model; }
