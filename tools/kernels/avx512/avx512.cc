// AVX-512 without VNNI, as on Skylake servers: the AVX2 way to multiply, twice as wide.

#include "tools/kernels/avx2/int16_gemm.h"
#include "tools/kernels/avx512/vectors.h"

namespace graphpress {
namespace {

struct Avx512 : Int16Gemm<Avx512, Vectors512, 4> {
  static constexpr int kBlockRows = 144, kBlockSteps = 128;
  static constexpr Rates kRates = {50, 29};

  static Int MultiplyBytes(Int codes, Int weights) { return _mm512_maddubs_epi16(codes, weights); }
  static Int MultiplyWords(Int words, Int weights) { return _mm512_madd_epi16(words, weights); }
  static Int Magnitudes(Int bytes) { return _mm512_abs_epi8(bytes); }
  static Int TimesSigns(Int bytes, Int of) {
    return _mm512_mask_sub_epi8(bytes, _mm512_movepi8_mask(of), Int{}, bytes);
  }

  static GRAPHPRESS_INLINE Int LoadTaps(const uint8_t* input, const ptrdiff_t* offsets, int count) {
    if (count == 1) return LoadWidened(input + offsets[0]);
    const auto load = [&](int tap) {
      return _mm512_broadcast_i32x4(
          _mm_loadu_si128(reinterpret_cast<const __m128i*>(input + offsets[tap])));
    };
    // Lane c picks byte c for each of its words, whose upper halves stay zero.
    const Int spread = Int(Dwords{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15} * 0x10001);
    constexpr uint64_t kFirstBytes = 0x1111111111111111;
    return _mm512_mask_shuffle_epi8(_mm512_maskz_shuffle_epi8(kFirstBytes, load(0), spread),
                                    kFirstBytes << 2, load(1), spread);
  }
};

}  // namespace

GRAPHPRESS_KERNELS(Avx512, Avx512::Table, "avx512");

}  // namespace graphpress
