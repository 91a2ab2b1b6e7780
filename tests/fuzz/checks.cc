#include "tests/fuzz/checks.h"

#include <cstdlib>
#include <iostream>
#include <list>
#include <random>

#include "tests/engine/outcome.h"
#include "tools/engine/program.h"
#include "tools/kernels/dispatch.h"
#include "tools/runtime/model.h"

namespace graphpress {
namespace {

constexpr int64_t kFuzzIterations = 200;

// As TensorFlow's are: with no room to overread, and no address if they are empty.
class Tensors {
 public:
  Tensor Add(DataType type, const Shape& shape) {
    Tensor tensor = {type, shape};
    tensor.data = storage_.emplace_back(tensor.Bytes()).data();
    return tensor;
  }

  Tensor AddFeed(const Node& placeholder) {
    const auto [type, declared] = Declared(placeholder);
    Shape shape = declared.value_or(Shape{1, 12, 12, 3});
    for (size_t i = 0; i < shape.size(); ++i) shape[i] = shape[i] != -1 ? shape[i] : i ? 12 : 2;
    const Tensor tensor = Add(StorageType(type), shape);
    std::minstd_rand random(tensor.Size() + 1);
    const float specials[] = {NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 1e-40f, 0.f, -0.f};
    const bool has_specials = tensor.Size() % 5 == 0;
    for (int64_t i = 0, size = tensor.Size(); i < size; ++i) {
      const int number = random() >> 8;
      if (tensor.type == DataType::kFloat) {
        const bool is_special = has_specials && number % 9 == 0;
        tensor.As<float>()[i] = is_special ? specials[number % 8] : (number % 512 - 256) / 64.f;
      } else {
        const int bytes = ElementBytes(tensor.type);
        tensor.As<uint8_t>()[i * bytes] = bytes == 1 ? number : number % 2;
      }
    }
    return tensor;
  }

 private:
  std::list<Table<char>> storage_;
};

std::string RunGraph(std::string_view graph_def, const Kernels& kernels, int threads) {
  setenv("GRAPHPRESS_KERNELS", kernels.name, true);
  const GraphDef graph{std::string(graph_def)};
  Model model(graph, {}, graph.LikelyOutputTensors(), threads);
  model.set_max_iterations(kFuzzIterations);
  Tensors tensors;
  for (size_t i = 0; i < model.input_names().size(); ++i) {
    model.SetInput(i, tensors.AddFeed(graph.Find(model.input_names()[i], "a feed")));
  }
  model.Run();
  std::string results;
  for (size_t i = 0; i < model.output_names().size(); ++i) results += Outcome(model.output(i));
  return results;
}

std::string RunRegion(std::string_view graph_def, const Kernels& kernels, int threads) {
  Tensors tensors;
  std::vector<Tensor> feeds, outputs;
  for (const Node& node : ParseNodes(graph_def)) {
    if (node.op == "Placeholder") feeds.push_back(tensors.AddFeed(node));
    if (node.op != "Int8Region") continue;
    const std::unique_ptr<Program> program = Program::FromRegion(Region(node), {}, kernels);
    outputs.resize(program->result_count());
    const auto allocate = [&](int index, const Tensor& tensor) {
      return (outputs[index] = tensors.Add(tensor.type, tensor.shape)).data;
    };
    program->Run({feeds, allocate, threads, nullptr, kFuzzIterations});
    std::string results;
    for (const Tensor& output : outputs) results += Outcome(output);
    return results;
  }
  Fail("there is no region");
}

// Their last bits may differ among kernel paths.
bool HoldsFloatOps(std::string_view graph_def) try {
  for (const Node& node : ParseNodes(graph_def)) {
    if (node.op == "Int8Region") return node.Int("format_version") > 1;
  }
  return false;
} catch (const std::runtime_error&) {
  return false;  // The run will be refused too.
}

void Expect(bool condition, const std::string& finding) {
  if (condition) return;
  std::cerr << "finding: " << finding << "\n";
  std::abort();
}

// Any other exception is a finding too, since its message would name nothing.
template <typename Run>
Verdict Check(const Run& run, bool is_exact, std::string_view graph_def, uint64_t memory_bytes) {
  const std::vector<const Kernels*> paths = SupportedKernels();
  const Kernels& tried = *paths[graph_def.size() % paths.size()];
  Verdict verdicts[2];
  for (const int turn : {0, 1}) {
    try {
      const MemoryLimit limit(memory_bytes);
      const Kernels& kernels = turn && is_exact ? kReferenceKernels : tried;
      verdicts[turn] = {true, run(graph_def, kernels, 1 + (turn + graph_def.size() / 8) % 2)};
    } catch (const OutOfMemory& error) {
      return {false, error.what()};  // The paths differ in what they need.
    } catch (const std::runtime_error& error) {
      Expect(!std::strchr(error.what(), '\n'), "a refusal has several lines");
      return {false, error.what()};
    }
  }
  const std::string &fast = verdicts[0].text, &exact = verdicts[1].text;
  const size_t same =
      std::mismatch(fast.begin(), fast.end(), exact.begin(), exact.end()).first - fast.begin();
  Expect(fast == exact, OneLine(tried.name, " gives another result at byte ", same, " of ",
                                fast.substr(0, fast.find(']') + 1)));
  return verdicts[0];
}

}  // namespace

Verdict CheckGraph(std::string_view graph_def, uint64_t memory_bytes) {
  return Check(RunGraph, /*is_exact=*/false, graph_def, memory_bytes);
}

Verdict CheckRegion(std::string_view graph_def, uint64_t memory_bytes) {
  return Check(RunRegion, /*is_exact=*/!HoldsFloatOps(graph_def), graph_def, memory_bytes);
}

}  // namespace graphpress
