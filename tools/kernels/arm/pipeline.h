// A register-tiled loop in which each register is loaded again right after its last use, well ahead
// of its next. An in-order core would otherwise wait for every load. The loads and multiplies are
// volatile assembly, so that compilers keep their order and only choose the registers.
//
// A *chunk* is a register's worth of each row's depth: for integers, eight bytes.
// A `Product` says how to multiply one:
//   Input, Weight                        the registers' types
//   kInputs, kWeights, kHeld             registers of inputs, of weights, and of weights at a time
//   LoadInput<i>(input, from, stride)    which moves `from` on to the next chunk with the last
//   Add<i, j>(sums, input, weight)

#ifndef GRAPHPRESS_TOOLS_KERNELS_ARM_PIPELINE_H_
#define GRAPHPRESS_TOOLS_KERNELS_ARM_PIPELINE_H_

#include "tools/kernels/arm/vectors.h"

namespace graphpress {
namespace {

constexpr int kChunkBytes = 8;

constexpr int ChunksOf(int steps) { return (steps * kStepBytes + kChunkBytes - 1) / kChunkBytes; }

template <int kIndex>
struct Index {
  constexpr operator int() const { return kIndex; }
};

// A loop whose index can be a template's argument.
template <int kEnd, int kFirst = 0, typename Body>
GRAPHPRESS_INLINE void Repeat(const Body& body) {
  if constexpr (kFirst < kEnd) {
    body(Index<kFirst>());
    Repeat<kEnd, kFirst + 1>(body);
  }
}

// A load reuses the register of the old value, so that a compiler that is short of registers does
// not move or spill it. This supplies the old value for the first load.
template <typename Vector>
GRAPHPRESS_INLINE Vector AnyValue() {
  Vector vector;
  asm volatile("" : "=w"(vector));
  return vector;
}

// Here and in the multiplies, operands are copies: GCC keeps an array in memory if assembly
// writes to an element.
#ifdef __aarch64__
template <typename Vector>
[[nodiscard]] GRAPHPRESS_INLINE Vector LoadInOrder(Vector old, const void* from, ptrdiff_t offset) {
  asm volatile("ldr %q0, [%1, %2]" : "+w"(old) : "r"(from), "r"(offset));
  return old;
}
#endif

// Weights are loaded in order, kHeld ahead of their use.
template <int kIndex, int kWeights, int kHeld, typename Weight>
GRAPHPRESS_INLINE void LoadWeight(Weight& weight, const Weight*& from) {
#ifdef __aarch64__
  weight = LoadInOrder(weight, from, kIndex * sizeof weight);
  if (kIndex == kWeights + kHeld - 1) from += kWeights;
#else
  if constexpr (sizeof weight == 8) {
    asm volatile("vld1.8 {%P0}, [%1]!" : "+w"(weight), "+r"(from));
  } else {
    asm volatile("vld1.32 {%e0, %f0}, [%1]!" : "+w"(weight), "+r"(from));
  }
#endif
}

// Reads one chunk of inputs, and kHeld weights, past the last.
template <typename Product, typename Sum>
GRAPHPRESS_INLINE void AddChunks(const uint8_t* input, ptrdiff_t stride, const void* packed,
                                 int chunks, Sum* sums) {
  constexpr int kInputs = Product::kInputs, kWeights = Product::kWeights, kHeld = Product::kHeld;
  using Weight = typename Product::Weight;
  const Weight* weights = static_cast<const Weight*>(packed);
  typename Product::Input inputs[kInputs];
  Weight held[kHeld];
  const auto load_input = [&](auto i) GRAPHPRESS_INLINE_LAMBDA {
    Product::template LoadInput<i>(inputs[i], input, stride);
  };
  const auto load_weight = [&](auto j) GRAPHPRESS_INLINE_LAMBDA {
    LoadWeight<j, kWeights, kHeld>(held[j % kHeld], weights);
  };
  const auto add = [&](auto i, auto j) GRAPHPRESS_INLINE_LAMBDA {
    Product::template Add<i, j>(sums, inputs[i], held[j % kHeld]);
    if constexpr (i == kInputs - 1) load_weight(Index<j + kHeld>());
  };
  Repeat<kHeld>([&](auto j)
                    GRAPHPRESS_INLINE_LAMBDA { held[j] = AnyValue<Weight>(), load_weight(j); });
  Repeat<kInputs>([&](auto i) GRAPHPRESS_INLINE_LAMBDA {
    inputs[i] = AnyValue<typename Product::Input>(), load_input(i);
  });
  do {
    // The first multiplies go weight by weight. The last go input by input, so that the inputs'
    // registers become free one after another.
    Repeat<kWeights - kHeld>([&](auto j) GRAPHPRESS_INLINE_LAMBDA {
      Repeat<kInputs>([&](auto i) GRAPHPRESS_INLINE_LAMBDA { add(i, j); });
    });
    Repeat<kInputs>([&](auto i) GRAPHPRESS_INLINE_LAMBDA {
      Repeat<kWeights, kWeights - kHeld>([&](auto j) GRAPHPRESS_INLINE_LAMBDA { add(i, j); });
      load_input(i);
    });
  } while (--chunks);
}

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_ARM_PIPELINE_H_
