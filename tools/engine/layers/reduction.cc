#include "tools/engine/layers/reduction.h"

#include <cstring>
#include <limits>

namespace graphpress {
namespace {

// Joins `rows` rows of kCount values to the totals. Floats first join a few rows at a time in
// vectors, which loses little. A product could overflow that way.
template <int kCount, typename T, typename Total, typename Join>
void JoinRows(const T* from, int64_t stride, int64_t rows, Total start, Join join, Total* totals) {
  if constexpr (std::is_same_v<T, float> && !std::is_same_v<Join, std::multiplies<>>) {
    using Four = float __attribute__((vector_size(16)));
    constexpr int64_t kRowsAtOnce = 16;
    for (; rows > 0; rows -= kRowsAtOnce) {
      Four parts[kCount / 4], next;
      std::fill_n(parts, kCount / 4, float(start) - Four{});
      for (int row = std::min(rows, kRowsAtOnce); row > 0; --row, from += stride) {
        for (int i = 0; i < kCount / 4; ++i) {
          std::memcpy(&next, from + 4 * i, sizeof next);
          parts[i] = join(parts[i], next);
        }
      }
      for (int i = 0; i < kCount; ++i) totals[i] = join(totals[i], Total(parts[i / 4][i % 4]));
    }
  } else {
    for (; rows > 0; --rows, from += stride) {
      for (int i = 0; i < kCount; ++i) totals[i] = join(totals[i], Total(from[i]));
    }
  }
}

// Keeps several results going at once: neighbours, or along a contiguous axis parts of one.
template <typename T, typename Total, typename Join, typename End>
void Reduce(const AxisGroup& group, const T* input, T* output, Total start, Join join, End end) {
  constexpr int kAtOnce = std::is_same_v<T, float> ? 16 : 1;
  Total totals[kAtOnce];
  if (group.inner == 1) {
    const int64_t rows = group.length / kAtOnce;
    Total total = start;
    if (rows) {
      std::fill_n(totals, kAtOnce, start);
      JoinRows<kAtOnce>(input, kAtOnce, rows, start, join, totals);
      for (const Total each : totals) total = join(total, each);
    }
    for (int64_t i = rows * kAtOnce; i < group.length; ++i) total = join(total, Total(input[i]));
    *output = end(total);
    return;
  }
  // The last columns may overlap those before them.
  for (int64_t next = 0; next < group.inner; next += kAtOnce) {
    const int count = std::min<int64_t>(group.inner, kAtOnce);
    const int64_t first = std::min(next, group.inner - count);
    std::fill_n(totals, kAtOnce, start);
    if (count == kAtOnce)
      JoinRows<kAtOnce>(input + first, group.inner, group.length, start, join, totals);
    for (int64_t row = 0; count < kAtOnce && row < group.length; ++row) {
      for (int i = 0; i < count; ++i) totals[i] = join(totals[i], Total(input[row * count + i]));
    }
    for (int i = 0; i < count; ++i) output[first + i] = end(totals[i]);
  }
}

template <typename T>
void ReduceAs(Reduction kind, const AxisGroup& group, int64_t divisor, const Tensor& from,
              int64_t outer_index, const Tensor& to) {
  const T* input = from.As<T>() + outer_index * group.length * group.inner;
  T* output = to.As<T>() + outer_index * group.inner;
  constexpr bool kIsFloat = std::is_floating_point_v<T>;
  using Total = std::conditional_t<kIsFloat, double, uint64_t>;
  using Limits = std::numeric_limits<T>;
  const auto same = [](auto total) { return total; };
  const auto divide = [=](Total sum) -> T {
    if constexpr (kIsFloat) return sum / divisor;
    return divisor ? static_cast<int64_t>(sum) / divisor : 0;
  };
  switch (kind) {
    case Reduction::kSum:
      return Reduce(group, input, output, Total(0), std::plus(), divide);
    case Reduction::kProduct:
      return Reduce(group, input, output, Total(1), std::multiplies(), same);
    case Reduction::kMax:
      return Reduce(
          group, input, output, T(kIsFloat ? -Limits::infinity() : Limits::lowest()),
          [](auto a, auto b) { return ((a > b) | (a != a)) ? a : b; }, same);
    case Reduction::kMin:
      return Reduce(
          group, input, output, T(kIsFloat ? Limits::infinity() : Limits::max()),
          [](auto a, auto b) { return ((a < b) | (a != a)) ? a : b; }, same);
  }
}

}  // namespace

void ReduceBlock(Reduction kind, const AxisGroup& group, int64_t divisor, const Tensor& input,
                 int64_t outer_index, const Tensor& output) {
  const auto reduce = input.type == DataType::kFloat    ? ReduceAs<float>
                      : input.type == DataType::kDouble ? ReduceAs<double>
                                                        : ReduceAs<int64_t>;
  reduce(kind, group, divisor, input, outer_index, output);
}

}  // namespace graphpress
