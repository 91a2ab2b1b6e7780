// The 128-bit primitives, for every ARM path.

#ifndef GRAPHPRESS_TOOLS_KERNELS_ARM_VECTORS_H_
#define GRAPHPRESS_TOOLS_KERNELS_ARM_VECTORS_H_

#include <arm_neon.h>

#include "tools/kernels/simd/common.h"

namespace graphpress {
namespace {

struct NeonVectors {
  using Int = int32_t __attribute__((vector_size(16), may_alias));
  using Float = float __attribute__((vector_size(16)));
  using Words = uint16_t __attribute__((vector_size(16), may_alias));
  using Dwords = uint32_t __attribute__((vector_size(16)));
  // ARM multiplies signed by signed, and a widening multiply fills two vectors.
  static constexpr int kCodeOffset = 128, kVectorsAtOnce = 2;
  static constexpr bool kPacksSmallCodes = true;
  // Adding this leaves the rounded value in a float's low bits.
  static constexpr float kRounder = 3 << 22;
#ifdef __aarch64__
  static constexpr int kGemmVectors = 4;
#else
  static constexpr int kGemmVectors = 2;  // ARMv7 has half as many registers.
#endif

  static Int Load(const void* from) { return Int(vld1q_u8(static_cast<const uint8_t*>(from))); }
  static void Store(Int* to, Int value) { *to = value; }
  static void StoreUnaligned(void* to, Int value) {
    vst1q_u8(static_cast<uint8_t*>(to), uint8x16_t(value));
  }
  static Int LoadSigned(const uint8_t* codes) { return Load(codes) ^ SplatCode(kCodeOffset); }
  static Float LoadFloats(const float* from) { return vld1q_f32(from); }
  static Float Splat(float value) { return vdupq_n_f32(value); }
  static Int SplatInt(int32_t value) { return vdupq_n_s32(value); }
  static Int SplatCode(uint8_t code) { return Int(vdupq_n_u8(code)); }
  static Int AddInts(Int a, Int b) { return Int(Dwords(a) + Dwords(b)); }
  static Int MinCodes(Int a, Int b) { return Int(vminq_u8(uint8x16_t(a), uint8x16_t(b))); }
  static Int MaxCodes(Int a, Int b) { return Int(vmaxq_u8(uint8x16_t(a), uint8x16_t(b))); }
  static Float ToFloat(Int values) { return vcvtq_f32_s32(values); }

#ifdef __aarch64__
  static Int LoadWidened(const uint8_t* codes) {
    constexpr Dwords kSpread = {0xffffff00, 0xffffff01, 0xffffff02, 0xffffff03};
    return Int(vqtbl1q_u8(vld1q_u8(codes), uint8x16_t(kSpread)));
  }
  // Both give `b` where `a` is a quiet NaN, as any result of arithmetic is.
  static Float Min(Float a, Float b) { return vminnmq_f32(a, b); }
  static Float Max(Float a, Float b) { return vmaxnmq_f32(a, b); }
  static Int Round(Float values) { return vcvtnq_s32_f32(values); }
  // A Cortex-A76 adds four times as fast as it converts.
  static int16x8_t RoundToWords(Float a, Float b) {
    return vuzp1q_s16(int16x8_t(a + kRounder), int16x8_t(b + kRounder));
  }
#else
  static Int LoadWidened(const uint8_t* codes) { return WidenHalf(LoadWords(codes), false); }
  static Float Min(Float a, Float b) { return vbslq_f32(vcltq_f32(a, b), a, b); }
  static Float Max(Float a, Float b) { return vbslq_f32(vcgtq_f32(a, b), a, b); }
  // ARMv7 converts only toward zero. This is exact for magnitudes up to 2^22, and a larger input
  // gives a result that is larger than that too.
  static Int Round(Float values) {
    return vqsubq_s32(Int(values + kRounder), Int(Splat(kRounder)));
  }
  static int16x8_t RoundToWords(Float a, Float b) {
    return vcombine_s16(vmovn_s32(Int(a + kRounder)), vmovn_s32(Int(b + kRounder)));
  }
#endif

  // Saturates four vectors to [0, 255], in order.
  static Int PackCodes(const Int* v) {
    return Int(vcombine_u8(vqmovun_s16(vcombine_s16(vqmovn_s32(v[0]), vqmovn_s32(v[1]))),
                           vqmovun_s16(vcombine_s16(vqmovn_s32(v[2]), vqmovn_s32(v[3])))));
  }

  // Rounds, then packs in the same way. The values must fit int16.
  static Int PackSmallCodes(const Float* v) {
    return Int(
        vcombine_u8(vqmovun_s16(RoundToWords(v[0], v[1])), vqmovun_s16(RoundToWords(v[2], v[3]))));
  }

  static Int ShiftRight(Int values, int bits) { return values >> bits; }
  static Words LoadWords(const uint8_t* codes) { return vmovl_u8(vld1_u8(codes)); }
  static Int WidenHalf(Words words, bool upper) {
    return Int(vmovl_u16(upper ? vget_high_u16(words) : vget_low_u16(words)));
  }
};

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_ARM_VECTORS_H_
