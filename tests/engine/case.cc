#include "tests/engine/case.h"

#include <numeric>

#include "tests/engine/outcome.h"
#include "tools/engine/threads/denormals.h"

namespace graphpress {
namespace {

// Exactly so many bytes, which guard_pages.cc ends at a page.
class Block {
 public:
  Block(size_t bytes, size_t alignment)
      : alignment_{alignment}, data_(::operator new(bytes, alignment_)) {}
  Block(const Block&) = delete;
  ~Block() { ::operator delete(data_, alignment_); }

  uint8_t* data() const { return static_cast<uint8_t*>(data_); }

 private:
  std::align_val_t alignment_;
  void* data_;
};

}  // namespace

// As a Schedule would, but with no more room after each tensor than the kernels are promised.
std::string Case::Run(const Kernels& kernels, int threads, Shape* shape) const {
  const Node node(node_);
  const LayerType& type = FindLayerType(node.op);
  std::list<Block> blocks;
  std::list<Tensor> tensors;
  Inputs constants, others;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Tensor& tensor = tensors.emplace_back(inputs_[i].tensor);
    const size_t spare = tensor.type == DataType::kUint8 ? kOverreadBytes : 0;
    tensor.data = blocks.emplace_back(tensor.Bytes() + spare, ElementBytes(tensor.type)).data();
    std::copy_n(inputs_[i].bytes.data(), tensor.Bytes(), tensor.As<char>());
    (type.IsConstant(i) ? constants : others).push_back(&tensor);
  }
  const DenormalsAsZero mode;
  float quantization[] = {1, expected_zero_point_};
  const Tensor expected = {DataType::kFloat, {2}, quantization};
  const std::unique_ptr<Layer> layer = type.Make({node, constants, kernels, nullptr, &expected});
  Tensor output;
  const Execution execution = layer->Prepare(others, output, threads);
  output.may_hold_outliers = true;
  output.data = blocks.emplace_back(output.Bytes(), ElementBytes(output.type)).data();
  Tensor addends = {DataType::kFloat, has_addends_ ? output.shape : Shape{0}};
  addends.data = blocks.emplace_back(addends.Bytes(), sizeof(float)).data();
  std::iota(addends.As<float>(), addends.As<float>() + addends.Size(), -99.5f);
  if (has_addends_ && execution.take_addends) execution.take_addends(addends);
  const Tensor& input = *others[0];
  const bool has_gate = gate_ != Gate::kNone;
  const int64_t channels = has_gate ? input.shape.back() : 0;
  Tensor gate = {DataType::kFloat,
                 gate_ == Gate::kByValue ? input.shape : Shape{input.Samples(), 1, channels}};
  gate.data = blocks.emplace_back(gate.Bytes(), sizeof(float)).data();
  for (int64_t i = 0; i < gate.Size(); ++i) gate.As<float>()[i] = (i * i % 23 - 3) / 19.f;
  if (has_gate && output.Size() && (threads > 1 || &kernels != &kReferenceKernels)) {
    execution.take_gate(gate);
  } else {
    for (int64_t i = 0; has_gate && i < input.Size(); ++i) {
      const int64_t sample = i / (input.Size() / input.Samples());
      input.As<float>()[i] *=
          gate.As<float>()[gate_ == Gate::kByValue ? i : sample * channels + i % channels];
    }
  }
  const size_t scratch_bytes = RoundUp(execution.scratch_bytes + kOverreadBytes, kCacheLineBytes);
  const Block scratch(scratch_bytes * threads, kCacheLineBytes);
  if (output.Size()) execution.run({threads, scratch.data(), scratch_bytes});
  for (int64_t i = 0; !execution.take_addends && i < addends.Size(); ++i)
    output.As<float>()[i] += addends.As<float>()[i];
  if (shape) *shape = output.shape;
  return Outcome(output);
}

std::string Case::GraphOfRegion() const {
  const Node node(node_);
  GraphWriter graph;
  Names names;
  for (size_t i = 0; i < inputs_.size(); ++i) {
    const auto& [tensor, bytes] = inputs_[i];
    names.push_back(IsData(i) ? graph.Input(tensor.type, tensor.shape)
                              : graph.Constant(tensor.type, tensor.shape, bytes));
  }
  std::string result = graph.Add(node.op, names, attributes_);
  // Outliers cannot leave a region as codes.
  const bool makes_outliers = inputs_[0].tensor.type == DataType::kFloat || node.Has("usual_codes");
  if (makes_outliers && Run(kReferenceKernels, 1).find("uint8") == 0) {
    const std::string unit(BytesOf(std::vector<float>{1, 0}));
    result = graph.Add("Int8Dequantize", {result, graph.Constant(DataType::kFloat, {2}, unit)});
  }
  return graph.GraphOfRegion({result});
}

bool Case::IsQuantization(size_t input) const {
  const Tensor& tensor = inputs_[input].tensor;
  const bool is_by_sample =
      input == 1 && inputs_[0].tensor.type == DataType::kUint8 && tensor.type == DataType::kFloat;
  return tensor.shape == Shape{2} || is_by_sample;
}

bool Case::IsData(size_t input) const {
  return !FindLayerType(Node(node_).op).IsConstant(input) && !IsQuantization(input);
}

void Case::EmptyTheBatch() {
  text_ += " with no images";
  for (size_t i = 0; i < inputs_.size(); ++i) {
    if (IsData(i) && inputs_[i].tensor.shape.size() > 1) inputs_[i].tensor.shape[0] = 0;
  }
}

void Case::KeepOnePixel() {
  text_ += " with one pixel";
  for (size_t i = 0; i < inputs_.size(); ++i) {
    Shape& shape = inputs_[i].tensor.shape;
    for (size_t axis = 1; IsData(i) && axis + 1 < shape.size(); ++axis) {
      shape[axis] = std::min<int64_t>(shape[axis], 1);
    }
  }
}

void Case::AddSpecialFloats() {
  text_ += " with special floats";
  const int rarity = OneOf({2, 30, 500});
  for (size_t i = 0; i < inputs_.size(); ++i) {
    auto& [tensor, bytes] = inputs_[i];
    if (!IsData(i) || tensor.type != DataType::kFloat) continue;
    for (size_t place = 0; place < bytes.size(); place += sizeof(float) * Between(1, rarity)) {
      const float value = OneOf({NAN, -NAN, INFINITY, -INFINITY, 3e38f, -3e38f, 1e-40f, 0.f, -0.f});
      std::memcpy(&bytes[place], &value, sizeof value);
    }
  }
}

}  // namespace graphpress
