// _quantized_kernels.so: hands each op to the engine. It uses only TensorFlow's C API.

#include "tensorflow/c/kernels.h"

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <cstdlib>

#include "tools/engine/program.h"
#include "tools/kernels/dispatch.h"
#include "tools/ops/handles.h"
#include "tools/ops/observer.h"

namespace graphpress {
namespace {

std::atomic<GraphpressObserver> observer{nullptr};

int IntraOpThreads(TF_OpKernelContext* context) {
  constexpr int kIntraOpThreadsField = 2;
  const BufferHandle config(TF_NewBuffer());
  TF_GetSerializedConfigProto(context, config.get(), Status());  // It stays empty if there is none.
  int64_t threads = Message(View(*config)).Int(kIntraOpThreadsField);
  const char* variable = std::getenv("TF_NUM_INTRAOP_THREADS");
  if (threads <= 0 && variable) threads = std::atoi(variable);
  if (threads <= 0) threads = UsableCpuCount();
  return std::min<int64_t>(threads, kMaxThreads);
}

class OpKernel {
 public:
  virtual ~OpKernel() = default;

  void Compute(TF_OpKernelContext* context) {
    Status status;
    std::vector<TensorHandle> handles;
    std::vector<Tensor> inputs(TF_NumInputs(context));
    for (size_t i = 0; i < inputs.size(); ++i) {
      TF_Tensor* input = nullptr;
      TF_GetInput(context, i, &input, status);
      status.Check();
      handles.emplace_back(input);
      inputs[i] = {StorageType(TF_TensorType(input)), ShapeOf(input), TF_TensorData(input)};
    }
    const auto allocate = [&](int index, const Tensor& tensor) {
      const auto type = TF_ExpectedOutputDataType(context, index);
      Require(StorageType(type) == tensor.type, "output ", index, " is ", TypeName(tensor.type),
              ", which is not its declared type");
      handles.emplace_back(TF_AllocateOutput(context, index, type, tensor.shape.data(),
                                             tensor.shape.size(), tensor.Bytes(), status));
      status.Check();
      return TF_TensorData(handles.back().get());
    };
    // A kernel belongs to one session or eager context, whose setting cannot change.
    if (!threads_) threads_ = IntraOpThreads(context);
    const std::shared_ptr<const Program> program = ProgramFor(inputs);
    Call call = {inputs, allocate, threads_};
    if (const GraphpressObserver observe = observer) {
      const TF_StringView name = TF_GetOpKernelName(context);
      call.observe = [observe, node = std::string(name.data, name.len)](const LayerRun& layer) {
        const GraphpressLayerRun run = {node.c_str(),      layer.name,         layer.op,
                                        layer.nanoseconds, layer.output_bytes, layer.multiply_adds};
        observe(&run);
      };
    }
    program->Run(call);
  }

 private:
  // Also removes from `inputs` those that the program has already taken in.
  virtual std::shared_ptr<const Program> ProgramFor(std::vector<Tensor>& inputs) = 0;

  std::atomic<int> threads_{0};
};

class RegionKernel : public OpKernel {
 public:
  RegionKernel(std::string_view node_def, size_t output_count) {
    const Node node(node_def);
    const Region region(node);
    Require(region.outputs.size() == output_count,
            "output_names and output_types differ in length");
    weight_count_ = region.weight_count;
    if (weight_count_) {
      node_def_ = node_def;
    } else {
      program_ = Program::FromRegion(region, {}, SelectedKernels());
    }
  }

 private:
  // Shared weights arrive with the first call. Their names tell their values, so they never change.
  std::shared_ptr<const Program> ProgramFor(std::vector<Tensor>& inputs) override {
    if (!weight_count_) return program_;
    Require(inputs.size() >= weight_count_, "input_names and input_types differ in length");
    const auto weights = inputs.end() - weight_count_;
    const std::lock_guard<std::mutex> lock(mutex_);
    if (!program_) {
      const Node node(node_def_);
      program_ = Program::FromRegion(Region(node), {weights, inputs.end()}, SelectedKernels());
      std::string().swap(node_def_);
    }
    inputs.erase(weights, inputs.end());
    return program_;
  }

  size_t weight_count_;
  std::string node_def_;  // Until the program is made.
  std::mutex mutex_;
  std::shared_ptr<const Program> program_;
};

// One layer, whose weights arrive with each call. They are packed again only when they change.
class LayerKernel : public OpKernel {
 public:
  explicit LayerKernel(std::string_view node_def)
      : node_def_(node_def), node_(node_def_), type_(FindLayerType(node_.op)) {}

 private:
  struct Packed {
    std::vector<std::pair<Shape, std::string>> sources;
    std::unique_ptr<Program> program;

    Packed(const Node& node, const std::vector<Tensor>& inputs)
        : program(Program::FromLayer(node, inputs, SelectedKernels())) {}
  };

  static std::string_view BytesOf(const Tensor& tensor) {
    return {tensor.As<char>(), tensor.Bytes()};
  }

  std::shared_ptr<const Program> ProgramFor(std::vector<Tensor>& inputs) override {
    const auto first = inputs.begin() + type_.first_constant, end = first + type_.constant_count;
    const auto same = [](const Tensor& input, const auto& source) {
      return input.shape == source.first && BytesOf(input) == source.second;
    };
    std::shared_ptr<Packed> packed = std::atomic_load(&packed_);
    if (!packed || !std::equal(first, end, packed->sources.begin(), same)) {
      packed = std::make_shared<Packed>(node_, inputs);
      for (auto input = first; input != end; ++input) {
        packed->sources.emplace_back(input->shape, BytesOf(*input));
      }
      std::atomic_store(&packed_, packed);
    }
    inputs.erase(first, end);
    return {packed, packed->program.get()};
  }

  std::string node_def_;
  Node node_;
  const LayerType& type_;
  std::shared_ptr<Packed> packed_;
};

// No exception may cross the C API.
template <typename Context, typename Action>
void ReportingErrors(Context* context, void (*report)(Context*, TF_Status*), const Action& action) {
  const auto fail = [&](TF_Code code, std::string message) {
    // Node names are ASCII. Other bytes are damage, and Python could not decode the error.
    std::replace_if(message.begin(), message.end(), [](uint8_t byte) { return byte > 127; }, '?');
    Status status;
    TF_SetStatus(status, code, message.c_str());
    report(context, status);
  };
  try {
    action();
  } catch (const OutOfMemory& error) {
    fail(TF_RESOURCE_EXHAUSTED, error.what());
  } catch (const std::bad_alloc&) {
    fail(TF_RESOURCE_EXHAUSTED, OutOfMemory::kMessage);
  } catch (const std::exception& error) {
    fail(TF_INVALID_ARGUMENT, error.what());
  }
}

void* Create(TF_OpKernelConstruction* construction) {
  OpKernel* kernel = nullptr;
  ReportingErrors(construction, TF_OpKernelConstruction_Failure, [&] {
    Status status;
    const BufferHandle node_def(TF_OpKernelConstruction_GetNodeDef(construction, status));
    status.Check();
    const Node node(View(*node_def));
    if (node.op == "Int8Region") {
      int32_t output_count = 0, unused = 0;
      TF_OpKernelConstruction_GetAttrSize(construction, "output_types", &output_count, &unused,
                                          status);
      kernel = new RegionKernel(View(*node_def), output_count);
    } else {
      kernel = new LayerKernel(View(*node_def));
    }
  });
  return kernel;
}

void Compute(void* kernel, TF_OpKernelContext* context) {
  ReportingErrors(context, TF_OpKernelContext_Failure,
                  [&] { static_cast<OpKernel*>(kernel)->Compute(context); });
}

void Delete(void* kernel) { delete static_cast<OpKernel*>(kernel); }

void DoNothing(void*, TF_OpKernelContext*) {}

void Register(const char* op, bool computes = true) {
  Status status;
  TF_KernelBuilder* builder = computes
                                  ? TF_NewKernelBuilder(op, "CPU", Create, Compute, Delete)
                                  : TF_NewKernelBuilder(op, "CPU", nullptr, DoNothing, nullptr);
  TF_RegisterKernelBuilder(op, builder, status);
  if (TF_GetCode(status) != TF_OK) std::fprintf(stderr, "%s: %s\n", op, TF_Message(status));
}

const bool kRegistered = [] {
  for (const LayerType& type : LayerTypes()) Register(type.op);
  Register("Int8Region");
  Register("ImportGraphpressAndCallLoadOpsFirst", /*computes=*/false);
  return true;
}();

}  // namespace
}  // namespace graphpress

void GraphpressSetObserver(GraphpressObserver observer) { graphpress::observer = observer; }

const char* GraphpressKernelPath(char* error, int error_bytes) {
  try {
    return graphpress::SelectedKernels().name;
  } catch (const std::exception& exception) {
    std::snprintf(error, error_bytes, "%s", exception.what());
    return nullptr;
  }
}

int64_t GraphpressRunAtPeak(int rounds) {
  return graphpress::SelectedKernels().run_at_peak(rounds);
}

void GraphpressReadMemory(const char* data, int64_t bytes, int streams) {
  const volatile char* lines = data;
  for (int64_t at = 0, length = bytes / streams; at < length; at += graphpress::kCacheLineBytes) {
    for (int stream = 0; stream < streams; ++stream) lines[stream * length + at];
  }
}
