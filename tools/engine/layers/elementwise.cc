#include "tools/engine/layers/elementwise.h"

#include "tools/engine/layers/broadcast.h"

namespace graphpress {
namespace {

// Values pass through the stack in chunks, which lets an output take an input's place.
constexpr int kChunk = 256;

class Elementwise : public Layer {
 public:
  explicit Elementwise(const ElementwiseFunction& function) : function_(function) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    Require(static_cast<int>(inputs.size()) == function_.operands,
            "it has the wrong number of inputs");
    const Tensor &a = *inputs[0], &b = *inputs.back();
    Require(Only(a.type) & function_.Types(), "the engine lacks this op for ", TypeName(a.type));
    CheckType(b, a.type, "the second input");
    const Broadcast broadcast(a.shape, b.shape);
    output = {function_.gives_bool ? DataType::kBool : a.type, broadcast.shape()};
    const auto run = [this, broadcast, &a, &b, &output](const Workers& workers) {
      if (a.type == DataType::kBool && function_.bools)
        return Run(function_.bools, broadcast, a, b, output, 0, output.Size());
      // Tasks must not throw, so integers stay on the caller's thread.
      if (!IsFloating(a.type))
        return Run(function_.integers, broadcast, a, b, output, 0, output.Size());
      ForEachRange(workers, output.Size(), 1, [&](int64_t i, int64_t end, uint8_t*) {
        a.type == DataType::kFloat&& function_.floats
            ? Run(function_.floats, broadcast, a, b, output, i, end)
            : Run(function_.doubles, broadcast, a, b, output, i, end);
      });
    };
    return {run, 0, 0, output.type == a.type};
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    return SharesFirstAxis(*inputs[0], *inputs.back());
  }

 private:
  template <typename Wide>
  static const Wide* Read(const Tensor& tensor, int64_t first, int count, bool repeats,
                          Wide* chunk) {
    if constexpr (sizeof(Wide) <= sizeof(float)) {  // The tensor has this very type.
      if (!repeats) return tensor.As<Wide>() + first;
      *chunk = tensor.As<Wide>()[first];
    } else {
      LoadAs(tensor, first, repeats ? 1 : count, chunk);
    }
    if (repeats) std::fill_n(chunk + 1, count - 1, Wide(*chunk));
    return chunk;
  }

  template <typename Wide>
  static void Run(Loop<Wide> loop, const Broadcast& broadcast, const Tensor& a, const Tensor& b,
                  const Tensor& output, int64_t first, int64_t end) {
    Wide a_chunk[kChunk], b_chunk[kChunk], results[kChunk];
    const bool a_repeats = broadcast.Repeats(0), b_repeats = broadcast.Repeats(1);
    broadcast.ForEachRun(
        first, end, [&](int64_t index, int64_t a_index, int64_t b_index, int length) {
          for (int done = 0; done < length; done += kChunk) {
            const int count = std::min(length - done, kChunk);
            const Wide* as = Read(a, a_index + !a_repeats * done, count, a_repeats, a_chunk);
            const Wide* bs =
                &a == &b ? as : Read(b, b_index + !b_repeats * done, count, b_repeats, b_chunk);
            const bool is_same_type = sizeof(Wide) <= sizeof(float) && output.type == a.type;
            Wide* to = is_same_type ? output.As<Wide>() + index + done : nullptr;
            const bool is_direct = to && to != as && to != bs;
            loop(as, bs, count, is_direct ? to : results);
            if (to && !is_direct) std::copy_n(results, count, to);
            if constexpr (sizeof(Wide) > 1) {
              if (!to) StoreFrom(results, count, output, index + done);
            }
          }
        });
  }

  const ElementwiseFunction& function_;
};

// Calls change(input, output, first, count) on runs of one input.
class Map : public Layer {
 public:
  using Change = std::function<void(const Tensor&, const Tensor&, int64_t, int)>;

  Map(TypeSet takes, DataType gives, Change change)
      : takes_(takes), gives_(gives), change_(std::move(change)) {}

  Execution Prepare(const Inputs& inputs, Tensor& output, int) const override {
    const Tensor& input = *inputs[0];
    Require(Only(input.type) & takes_, "the engine lacks this op for ", TypeName(input.type));
    output = {gives_, input.shape};
    return Execution::InPlace([this, &input, &output](const Workers& workers) {
      ForEachRange(workers, output.Size(), 1,
                   [&](int64_t i, int64_t end, uint8_t*) { change_(input, output, i, end - i); });
    });
  }

  bool KeepsSamplesApart(const Inputs&) const override { return true; }

 private:
  TypeSet takes_;
  DataType gives_;
  Change change_;
};

template <typename Wide, typename Change>
void ThroughChunks(const Tensor& input, const Tensor& output, int64_t first, int length,
                   Change change) {
  Wide chunk[kChunk];
  for (int done = 0; done < length; done += kChunk) {
    const int count = std::min(length - done, kChunk);
    LoadAs(input, first + done, count, chunk);
    for (int i = 0; i < count; ++i) chunk[i] = change(chunk[i]);
    StoreFrom(chunk, count, output, first + done);
  }
}

void Cast(const Tensor& input, const Tensor& output, int64_t first, int count) {
  const auto same = [](auto value) { return value; };
  const auto has_fractions = [](DataType type) {
    return IsFloating(type) || Only(type) & kComplexes;
  };
  if (Only(input.type) & kComplexes && Only(output.type) & kComplexes) {
    const auto parts = [](const Tensor& tensor) {
      const bool is_wide = tensor.type == DataType::kComplex128;
      return Tensor{is_wide ? DataType::kDouble : DataType::kFloat, {}, tensor.data};
    };
    ThroughChunks<double>(parts(input), parts(output), 2 * first, 2 * count, same);
  } else if (!has_fractions(input.type) && !has_fractions(output.type)) {
    ThroughChunks<int64_t>(input, output, first, count, same);
  } else if ((Only(input.type) | Only(output.type)) &
             (Only(DataType::kDouble) | Only(DataType::kComplex128))) {
    ThroughChunks<double>(input, output, first, count, same);
  } else {
    ThroughChunks<float>(input, output, first, count, same);
  }
}

}  // namespace

std::unique_ptr<Layer> MakeElementwise(const ElementwiseFunction& function) {
  return std::make_unique<Elementwise>(function);
}

std::unique_ptr<Layer> MakeCurve(const Kernels& kernels, Function function) {
  const auto apply = kernels.floats.apply;
  return std::make_unique<Map>(
      kFloat32, DataType::kFloat,
      [=](const Tensor& input, const Tensor& output, int64_t i, int count) {
        apply(function, input.As<float>() + i, count, output.As<float>() + i);
      });
}

std::unique_ptr<Layer> MakeLeakyRelu(float slope) {
  return std::make_unique<Map>(
      kFloat32, DataType::kFloat,
      [=](const Tensor& input, const Tensor& output, int64_t i, int count) {
        ThroughChunks<float>(input, output, i, count,
                             [=](float x) { return x * (x > 0 ? 1 : slope); });
      });
}

std::unique_ptr<Layer> MakeCast(DataType type) {
  return std::make_unique<Map>(kAllTypes, type, Cast);
}

}  // namespace graphpress
