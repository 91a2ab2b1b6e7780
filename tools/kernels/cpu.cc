#include "tools/kernels/cpu.h"

#include <unistd.h>

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#elif defined(__aarch64__) || defined(__arm__)
#include <sys/auxv.h>
#endif

namespace graphpress {
namespace {

CpuFeatures FindFeatures() {
  CpuFeatures features = {};
#ifdef __x86_64__
  // This reads CPUID itself. zig's runtime lacks __builtin_cpu_supports, and in older compilers
  // that function does not know AMX.
  unsigned leaf0[4] = {}, leaf1[4] = {}, leaf7[4] = {}, leaf7_1[4] = {};
  __get_cpuid(0, &leaf0[0], &leaf0[1], &leaf0[2], &leaf0[3]);
  __get_cpuid(1, &leaf1[0], &leaf1[1], &leaf1[2], &leaf1[3]);
  __get_cpuid_count(7, 0, &leaf7[0], &leaf7[1], &leaf7[2], &leaf7[3]);
  if (leaf7[0] >= 1) __get_cpuid_count(7, 1, &leaf7_1[0], &leaf7_1[1], &leaf7_1[2], &leaf7_1[3]);
  unsigned saved = 0;  // The registers that the operating system keeps for each thread.
  if (leaf1[2] & bit_OSXSAVE) asm volatile("xgetbv" : "=a"(saved) : "c"(0) : "edx");
  constexpr unsigned kYmm = 0x06, kZmm = 0xe6, kAvxVnni = 1 << 4, kAmxTileAndInt8 = 3 << 24;
  constexpr int kRequestPermission = 0x1023, kTileData = 18;  // ARCH_REQ_XCOMP_PERM
  features.avx2 = (saved & kYmm) == kYmm && (leaf7[1] & bit_AVX2) && (leaf1[2] & bit_FMA);
  features.avx_vnni = features.avx2 && (leaf7_1[0] & kAvxVnni);
  features.avx512 = features.avx2 && (saved & kZmm) == kZmm && (leaf7[1] & bit_AVX512F) &&
                    (leaf7[1] & bit_AVX512BW) && (leaf7[1] & bit_AVX512DQ);
  features.avx512_vnni =
      features.avx512 && (leaf7[1] & bit_AVX512VL) && (leaf7[2] & bit_AVX512VNNI);
  features.avx512_zen = features.avx512_vnni && (leaf7[2] & bit_AVX512VBMI) &&
                        (leaf7[2] & bit_AVX512VBMI2) && leaf0[1] == signature_AMD_ebx;
  features.amx = features.avx512_vnni && (leaf7[3] & kAmxTileAndInt8) == kAmxTileAndInt8 &&
                 syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#elif defined(__aarch64__)
  // Linux reports what all cores have. Older headers lack these names.
  constexpr unsigned long kAsimd = 1 << 1, kAsimdDot = 1 << 20, kI8mm = 1 << 13;
  features.neon = getauxval(AT_HWCAP) & kAsimd;
  features.dotprod = features.neon && (getauxval(AT_HWCAP) & kAsimdDot);
  features.i8mm = features.dotprod && (getauxval(AT_HWCAP2) & kI8mm);
#elif defined(__arm__)
  constexpr unsigned long kNeon = 1 << 12, kVfpv4 = 1 << 16;
  features.neon = getauxval(AT_HWCAP) & kNeon;
  features.neon_fma = features.neon && (getauxval(AT_HWCAP) & kVfpv4);
#endif
  return features;
}

}  // namespace

const CpuFeatures& ThisCpu() {
  static const CpuFeatures features = FindFeatures();
  return features;
}

int64_t SecondLevelCacheBytes() {
#ifdef _SC_LEVEL2_CACHE_SIZE
  static const int64_t bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  if (bytes > 0) return bytes;
#endif
  // Phones report no size. Their little cores have 128 KB each or share 512 KB, and big cores have
  // more.
  return kCoresMayDiffer ? 256 << 10 : 512 << 10;
}

}  // namespace graphpress
