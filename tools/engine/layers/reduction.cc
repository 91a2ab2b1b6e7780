#include "tools/engine/layers/reduction.h"

#include <limits>

namespace graphpress {
namespace {

// Keeps several results going at once: neighbours, or along a contiguous axis parts of one.
template <typename T, typename Total, typename Join, typename End>
void Reduce(const AxisGroup& group, const T* input, T* output, Total start, Join join, End end) {
  constexpr int kAtOnce = std::is_same_v<T, float> ? 16 : 1;
  Total totals[kAtOnce];
  const auto take = [&](const T* from, int count) {
    for (int i = 0; i < count; ++i) totals[i] = join(totals[i], Total(from[i]));
  };
  for (int64_t first = 0; first < group.inner; first += kAtOnce) {
    std::fill_n(totals, kAtOnce, start);
    const bool is_contiguous = group.inner == 1;
    const int count = std::min<int64_t>(group.inner - first, kAtOnce);
    const int64_t rounds = is_contiguous ? group.length / kAtOnce : group.length;
    const int64_t stride = is_contiguous ? kAtOnce : group.inner;
    for (int64_t i = 0; i < rounds; ++i) {
      const T* from = input + first + i * stride;
      is_contiguous || count == kAtOnce ? take(from, kAtOnce) : take(from, count);
    }
    if (is_contiguous) {
      take(input + rounds * kAtOnce, group.length % kAtOnce);
      for (int i = 1; i < kAtOnce; ++i) totals[0] = join(totals[0], totals[i]);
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
          [](T a, T b) { return a > b || a != a ? a : b; }, same);
    case Reduction::kMin:
      return Reduce(
          group, input, output, T(kIsFloat ? Limits::infinity() : Limits::max()),
          [](T a, T b) { return a < b || a != a ? a : b; }, same);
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
