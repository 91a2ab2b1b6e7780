// AVX-VNNI: vpdpbusd, which sums four products straight into int32, on sixteen 256-bit registers.

#include "tools/kernels/avx2/vectors.h"
#include "tools/kernels/avx_vnni/depthwise_3x3.h"
#include "tools/kernels/avx_vnni/products.h"
#include "tools/kernels/simd/table.h"

namespace graphpress {
namespace {

struct AvxVnni : Vectors256, PlainGemm<AvxVnni> {
  static constexpr int kTapsPerLane = 4;
  static constexpr Rates kRates = {58, 29};

  static GRAPHPRESS_INLINE void DotBytes(Int& sums, Int codes, Int weights) {
    GRAPHPRESS_ASM(sums = _mm256_dpbusd_epi32(sums, codes, weights),
                   "%{vex%} vpdpbusd %2, %1, %0" : "+x"(sums) : "x"(codes), "xm"(weights));
  }
  static GRAPHPRESS_INLINE void DotWords(Int& sums, Int words, Int weights) {
    GRAPHPRESS_ASM(sums = _mm256_dpwssd_epi32(sums, words, weights),
                   "%{vex%} vpdpwssd %2, %1, %0" : "+x"(sums) : "x"(words), "xm"(weights));
  }
  using ByteProduct = DotProduct<Int, DotBytes, 2>;
  using WordProduct = DotProduct<Int, DotWords, 2>;
  using GroupProduct = UnsignedWeightDots<AvxVnni>;

  static uint64_t NonzeroLanes(Int values) {
    return _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(values, Int{}))) ^ 0xff;
  }

  static GRAPHPRESS_INLINE Int LoadTaps(const uint8_t* input, const ptrdiff_t* offsets, int count) {
    if (count == 1) return LoadWidened(input + offsets[0]);
    // Each 128-bit half loads its four channels of every tap, and then transposes them. The odd
    // taps swap their halves, to put those channels where the blends can reach them.
    const auto even = [&](int tap) { return BroadcastEight(input + offsets[tap]); };
    const auto odd = [&](int tap) { return _mm256_shuffle_epi32(even(tap), 0xb1); };
    Int taps = _mm256_blend_epi32(even(0), odd(1), 0x12);
    if (count > 2) taps = _mm256_blend_epi32(taps, even(2), 0x84);
    if (count > 3) taps = _mm256_blend_epi32(taps, odd(3), 0x48);
    const Int turn = _mm256_setr_epi32(0x0c080400, 0x0d090501, 0x0e0a0602, 0x0f0b0703, 0x080c0004,
                                       0x090d0105, 0x0a0e0206, 0x0b0f0307);
    return _mm256_shuffle_epi8(taps, turn);
  }
  static GRAPHPRESS_INLINE void AddTaps(Int& sums, Int taps, Int weights) {
    DotBytes(sums, taps, weights);
  }
};

constexpr Kernels AvxVnniTable(const char* name) {
  Kernels kernels = KernelTable<AvxVnni>(name);
  kernels.gemm = AvxVnniProduct<AvxVnni>::Run;
  kernels.depthwise = RunDepthwiseColumns<AvxVnni, AvxVnniDepthwise3x3<AvxVnni>>;
  kernels.find_live_steps = LiveStepFinder<AvxVnni>::Run;
  return kernels;
}

}  // namespace

GRAPHPRESS_KERNELS(AvxVnni, AvxVnniTable, "avx_vnni");

}  // namespace graphpress
