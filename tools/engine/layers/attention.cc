// Attention as one layer. It reads each head where it lies, and never holds all of its scores.

#include <cmath>

#include "tools/engine/layers/blocks.h"
#include "tools/engine/layers/broadcast.h"
#include "tools/engine/layers/layers.h"
#include "tools/engine/layers/masking.h"
#include "tools/engine/layers/rearrangement.h"
#include "tools/engine/threads/cache_lines.h"
#include "tools/kernels/cpu.h"

namespace graphpress {
namespace {

// With fewer, packing the keys and values would cost more than using them. The results depend on
// it.
constexpr int kLeastQueriesForTiles = 4;
// Each task packs its head's keys and values, which this many queries repay.
constexpr int kLeastTaskQueries = 4 * kMostTileQueries;
constexpr int kBlocksPerThread = 4;
constexpr int64_t kProductsPerElement = 16;  // That take as long as one element of simple work.

// Empty for the axes as they are.
Shape ReadOrder(const Node& node, const char* name) {
  const Shape order = ReadPermutation(node, name);
  Require(order.empty() || order.back() + size_t{1} == order.size(), name, " ", order,
          " must keep the last axis last");
  return order;
}

Shape InOrder(const Shape& values, const Shape& order) {
  Require(order.empty() || order.size() == values.size(), "the order ", order, " does not suit ",
          values.size(), " axes");
  Shape ordered = values;
  for (size_t i = 0; i < order.size(); ++i) ordered[i] = values[order[i]];
  return ordered;
}

// A tensor as a batch of matrices. An axis of size 1 has a stride of 0, and so broadcasts.
struct Matrices {
  Matrices() = default;
  Matrices(const Part& stored, const Shape& order)
      : shape(InOrder(stored.shape, order)),
        strides(InOrder(stored.strides, order)),
        first(stored.first) {
    for (size_t i = 0; i < shape.size(); ++i) strides[i] *= shape[i] != 1;
    while (shape.size() < 2) shape.insert(shape.begin(), 1), strides.insert(strides.begin(), 0);
  }

  Shape Batch() const { return {shape.begin(), shape.end() - 2}; }
  int64_t rows() const { return shape.end()[-2]; }
  int64_t columns() const { return shape.back(); }
  ptrdiff_t row_stride() const { return strides.end()[-2]; }

  // Makes each index of the last batch axis stand for the listed one.
  void PickHeads(const Shape& listed) {
    if (listed.empty()) return;
    int64_t& count = shape[CheckAxis(-3, shape)];
    for (const int64_t head : listed) {
      Require(head >= 0 && head < count, "key_heads lists head ", head, " of ", count);
    }
    count = listed.size(), heads = listed;
  }

  ptrdiff_t Place(const Shape& batch, int64_t index, int64_t row) const {
    ptrdiff_t place = first + row * row_stride();
    for (size_t back = 1; back + 2 <= shape.size(); index /= batch[batch.size() - back++]) {
      const int64_t at = index % batch[batch.size() - back];
      place += (back > 1 || heads.empty() ? at : heads[at % heads.size()]) *
               strides[shape.size() - 2 - back];
    }
    return place;
  }

  Shape shape, strides, heads;
  int64_t first = 0;
};

// The queries of a group share a key by broadcasting, along a new axis before the last.
Part WithGroups(Part part, bool has_groups) {
  if (!has_groups) return part;
  const int axis = CheckAxis(-1, part.shape);
  part.shape.insert(part.shape.begin() + axis, 1),
      part.strides.insert(part.strides.begin() + axis, 0);
  return part;
}

struct AttentionOperand : Matrices {
  AttentionOperand() = default;
  AttentionOperand(const Tensor& tensor, const Shape& order, const Shape& part = {},
                   bool has_groups = false)
      : Matrices(WithGroups(Part(tensor.shape, part), has_groups), order), tensor(&tensor) {}

  Tokens TokensOf(const Shape& batch, int64_t head, int first, int count) const {
    return {tensor->As<float>() + Place(batch, head, first), row_stride(), count, int(columns())};
  }

  template <typename T>
  ScoreTable<T> TableOf(const Tensor* values, const Shape& batch, int64_t head, int first) const {
    if (!tensor) return {};
    return {values->As<T>() + Place(batch, head, first), row_stride(), ptrdiff_t(strides.back())};
  }

  const Tensor* tensor = nullptr;
};

// The inputs, as they broadcast to a batch of heads.
struct Heads {
  AttentionOperand query, key, value, bias, mask;
  Shape batch;
  int64_t queries, keys;
};

void Claim(const Tokens& tokens) {
  for (int i = 0; i < tokens.count; ++i)
    ClaimCacheLines(tokens.data + i * tokens.stride, tokens.depth * sizeof(float));
}

// Other tasks may read the same keys and values.
void Claim(const AttentionTask& task, bool owns_keys) {
  if (owns_keys) Claim(task.keys), Claim(task.values);
  Claim(task.queries);
  Claim({task.output, task.output_stride, task.queries.count, task.values.depth});
}

// A table of relative positions is read once in a call, by columns, and so comes late from memory.
void PrefetchBias(const AttentionTask& task) {
  constexpr int64_t kMostBytes = 64 << 10;
  const int64_t bytes = task.bias.query_stride * task.queries.count * sizeof(float);
  if (bytes <= kMostBytes) FetchSoon<2>(task.bias.data, bytes);
}

class Attention : public Layer {
 public:
  explicit Attention(const LayerSource& source)
      : kernels_(source.kernels.attention),
        query_order_(ReadOrder(source.node, "query_perm")),
        key_order_(ReadOrder(source.node, "key_perm")),
        value_order_(ReadOrder(source.node, "value_perm")),
        output_order_(ReadOrder(source.node, "output_perm")),
        query_part_(source.node.IntsIfAny("query_part")),
        key_part_(source.node.IntsIfAny("key_part")),
        value_part_(source.node.IntsIfAny("value_part")),
        key_heads_(source.node.IntsIfAny("key_heads")),
        scale_(FiniteFloat(source.node, "scale")),
        score_cap_(source.node.FloatOr("score_cap", 0)),
        masked_score_(source.node.Float("masked_score")),
        zeroes_masked_(source.node.Bool("zeroes_masked")),
        rounds_(source.node.Bool("rounds")),
        has_groups_(source.node.BoolOr("has_groups", false)) {
    Require(score_cap_ == 0 ||
                (std::isnormal(score_cap_) && std::isnormal(1 / score_cap_) && score_cap_ > 0),
            "score_cap must be positive and finite, or 0 for none");
  }

  Execution Prepare(const Inputs& inputs, Tensor& output, int threads) const override {
    const Heads all = HeadsOf(inputs);
    const AttentionOperand &key = all.key, &value = all.value;
    const int64_t queries = all.queries, keys = all.keys;
    Shape result = all.batch;
    result.insert(result.end(), {queries, value.columns()});
    output = {DataType::kFloat, InOrder(result, output_order_)};
    if (output.Size() == 0) return {};
    Shape back(output_order_.size());
    for (size_t i = 0; i < back.size(); ++i) back[output_order_[i]] = i;
    const Matrices results(Part(output.shape, {}), back);

    const int64_t heads = ElementCount(all.batch), depths = key.columns() + value.columns();
    const int64_t wanted = threads == 1 ? 1 : DivideUp(threads * kBlocksPerThread, heads);
    const int64_t parts =
        heads % threads ? std::min(wanted, DivideUp(queries, kLeastTaskQueries)) : 1;
    const int64_t block = RoundUp(DivideUp(queries, parts), kMostTileQueries);
    const int64_t blocks = DivideUp(queries, block),
                  work = std::min(block, queries) * keys * depths;
    AttentionKernels::Attend* attend = Choose(queries, keys, key.columns());
    // The layers before and after give each thread some tokens of all heads. One thread gains only
    // the prefetch.
    const bool claims = (threads > 1 || inputs[0]->Bytes() > size_t(SecondLevelCacheBytes())) &&
                        attend != kernels_.query_by_query;
    const bool claims_keys =
        blocks == 1 && key_heads_.empty() && key.Batch() == all.batch && value.Batch() == all.batch;
    const auto run = [=, &output](const Workers& workers, const TokenRanges* ranges) {
      const auto some = [&](int64_t index, int64_t end, uint8_t* scratch) {
        for (; index < end; ++index) {
          const int64_t head = index / blocks;
          const TokenRange wanted = ranges ? ranges->of_sample[head / (heads / ranges->samples)]
                                           : TokenRange{0, int32_t(queries)};
          const int64_t size = RoundUp(DivideUp(wanted.size(), blocks), kMostTileQueries);
          const int64_t first = wanted.first + index % blocks * size;
          if (first >= wanted.end) continue;
          const Shape& batch = all.batch;
          AttentionTask task = {
              all.query.TokensOf(batch, head, first, std::min(wanted.end - first, size)),
              all.key.TokensOf(batch, head, 0, keys),
              all.value.TokensOf(batch, head, 0, keys),
              scale_,
              score_cap_,
              all.bias.TableOf<float>(all.bias.tensor, batch, head, first),
              all.mask.TableOf<uint8_t>(all.mask.tensor, batch, head, first),
              masked_score_,
              zeroes_masked_,
              output.As<float>() + results.Place(batch, head, first),
              results.row_stride(),
              reinterpret_cast<float*>(scratch)};
          TrimKeys(task);
          if (claims) Claim(task, claims_keys);
          PrefetchBias(task);
          attend(task);
        }
      };
      ForEachRange(workers, heads * blocks, work / kProductsPerElement, some);
    };
    const int64_t per_token = RoundUp(key.columns(), kMostFloatLanes) +
                              RoundUp(value.columns(), kMostFloatLanes) + kAttentionFloatsPerToken;
    const int64_t floats = ElementCount({RoundUp(keys, kKeysPerTile) + 2 * kMostTileQueries,
                                         attend == kernels_.query_by_query ? 1 : per_token});
    Execution execution = {[run](const Workers& workers) { run(workers, nullptr); },
                           uint64_t(floats) * sizeof(float), heads * queries * keys * depths};
    execution.run_within = [=](const Workers& workers, const TokenRanges& ranges) {
      run(workers, ranges.tokens == queries ? &ranges : nullptr);
    };
    return execution;
  }

  bool KeepsSamplesApart(const Inputs& inputs) const override {
    const auto keeps = [](const Shape& order) { return order.empty() || order[0] == 0; };
    const size_t rank = inputs[0]->shape.size();
    const auto suits = [&](const Tensor* input) {
      return input->shape.size() == rank || input->shape.size() < 2;
    };
    return rank > (key_heads_.empty() ? 2 : 3) && !has_groups_ && query_part_.empty() &&
           key_part_.empty() && value_part_.empty() &&
           std::all_of(inputs.begin(), inputs.end(), suits) && keeps(query_order_) &&
           keeps(key_order_) && keeps(value_order_) && keeps(output_order_);
  }

  // Queries are independent.
  std::vector<int> AxesBehind(const Inputs& inputs, int rank, int axis) const override {
    if ((output_order_.empty() ? axis : output_order_[axis]) != rank - 2) return {};
    std::vector<int> axes;
    for (const Tensor* input : inputs) axes.push_back(int(input->shape.size()) - 2);
    Shape kept;  // The axes of the queries' part.
    for (size_t i = 0; i < inputs[0]->shape.size(); ++i) {
      if (query_part_.empty() || query_part_[i] < 0) kept.push_back(i);
    }
    axes[0] = kept.size() < 2 ? -1 : InOrder(kept, query_order_).end()[-2];
    axes[1] = axes[2] = -1;
    return axes;
  }

  std::optional<TokenFilter> FilterOfTokens(const Inputs& inputs) const override {
    const Heads all = HeadsOf(inputs);
    const auto starts_with_tokens = [&](const AttentionOperand& operand, const Shape& order) {
      const Shape& stored = operand.tensor->shape;
      return (order.empty() ? int64_t(stored.size()) - 2 : order.end()[-2]) == 1 &&
             stored[0] == all.batch[0] && stored[1] == all.keys;
    };
    if (inputs.size() == 3 || !KeepsSamplesApart(inputs) ||
        !starts_with_tokens(all.key, key_order_) || !starts_with_tokens(all.value, value_order_)) {
      return {};
    }
    const auto find = [this, all](const Tensor* const* masks, int64_t sample) {
      const int64_t count = ElementCount(all.batch) / all.batch[0];
      Masking last = {};
      TokenRange range;
      for (int64_t head = sample * count; head < (sample + 1) * count; ++head) {
        const Masking masking = {all.bias.TableOf<float>(masks[0], all.batch, head, 0),
                                 all.mask.TableOf<uint8_t>(
                                     masks[all.bias.tensor && all.mask.tensor], all.batch, head, 0),
                                 masked_score_, zeroes_masked_};
        if (masking.bias.data == last.bias.data && masking.mask.data == last.mask.data) continue;
        range = range.JoinedWith((last = masking).KeysInSight(all.queries, all.keys));
      }
      return range;
    };
    const std::vector<int> masks = inputs.size() > 4 ? std::vector{3, 4} : std::vector{3};
    return TokenFilter{{1, 2}, masks, all.batch[0], all.keys, find};
  }

 private:
  Heads HeadsOf(const Inputs& inputs) const {
    const bool has_mask = inputs.back()->type == DataType::kBool;
    const bool has_bias = inputs.size() > size_t{3} + has_mask;
    std::vector<Role> roles(3 + has_bias, Role::kFloats);
    if (has_mask) roles.push_back(Role::kAny);
    CheckInputs(inputs, roles);
    for (int i = 0; i < 3; ++i) CheckAxis(-2, inputs[i]->shape);
    const AttentionOperand query(*inputs[0], query_order_, query_part_);
    AttentionOperand key(*inputs[1], key_order_, key_part_, has_groups_),
        value(*inputs[2], value_order_, value_part_, has_groups_);
    key.PickHeads(key_heads_), value.PickHeads(key_heads_);
    const AttentionOperand bias = has_bias ? AttentionOperand(*inputs[3], {}) : AttentionOperand();
    const AttentionOperand mask =
        has_mask ? AttentionOperand(*inputs.back(), {}) : AttentionOperand();
    Shape batch = Broadcast(query.Batch(), key.Batch()).shape();
    int64_t queries = query.rows(), keys = key.rows();
    for (const AttentionOperand* table : {&bias, &mask}) {
      if (!table->tensor) continue;
      batch = Broadcast(batch, table->Batch()).shape();
      queries = Broadcast({queries}, {table->rows()}).shape()[0];
      keys = Broadcast({keys}, {table->columns()}).shape()[0];
    }
    Require(query.columns() == key.columns() && value.rows() == keys, "queries of shape ",
            query.shape, ", keys of ", key.shape, " and values of ", value.shape,
            " do not suit each other");
    return {query, key, value, bias, mask, Broadcast(batch, value.Batch()).shape(), queries, keys};
  }

  AttentionKernels::Attend* Choose(int64_t queries, int64_t keys, int64_t depth) const {
    if (queries < kLeastQueriesForTiles || !keys || !depth) return kernels_.query_by_query;
    return rounds_ && depth <= kMostRoundedDepth ? kernels_.in_8_bits : kernels_.in_float;
  }

  const AttentionKernels& kernels_;
  Shape query_order_, key_order_, value_order_, output_order_;
  Shape query_part_, key_part_, value_part_, key_heads_;
  float scale_, score_cap_, masked_score_;
  bool zeroes_masked_, rounds_, has_groups_;
};

}  // namespace

std::unique_ptr<Layer> MakeAttention(const LayerSource& source) {
  return std::make_unique<Attention>(source);
}

}  // namespace graphpress
