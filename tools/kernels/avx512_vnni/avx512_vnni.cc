// AVX-512 with VNNI, whose vpdpbusd sums four products straight into int32.

#include "tools/kernels/avx512_vnni/dots.h"
#include "tools/kernels/simd/table.h"

namespace graphpress {
namespace {

struct Avx512Vnni : Dots512, PlainGemm<Avx512Vnni> {
  static constexpr int kBlockRows = 48, kBlockSteps = 64;
  static constexpr Rates kRates = {110, 55};
};

}  // namespace

GRAPHPRESS_KERNELS(Avx512Vnni, Avx512Vnni, "avx512_vnni");

}  // namespace graphpress
