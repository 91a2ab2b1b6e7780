#include "tools/kernels/dispatch.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

#include "tools/kernels/cpu.h"

namespace graphpress {

std::vector<const Kernels*> SupportedKernels() {
  std::vector<const Kernels*> supported;
  [[maybe_unused]] const CpuFeatures& cpu = ThisCpu();
#if defined(__x86_64__)
#ifndef GRAPHPRESS_WITHOUT_AVX512
  if (cpu.amx) supported.push_back(&kAmxKernels);
  if (cpu.avx512_zen) supported.push_back(&kAvx512ZenKernels);
  if (cpu.avx512_vnni) supported.push_back(&kAvx512VnniKernels);
#endif
  if (cpu.avx_vnni) supported.push_back(&kAvxVnniKernels);
#ifndef GRAPHPRESS_WITHOUT_AVX512
  if (cpu.avx512) supported.push_back(&kAvx512Kernels);
#endif
  if (cpu.avx2) supported.push_back(&kAvx2Kernels);
#elif defined(__aarch64__)
  if (cpu.i8mm) supported.push_back(&kI8mmKernels);
  if (cpu.dotprod) supported.push_back(&kDotprodKernels);
  if (cpu.neon) supported.push_back(&kNeonKernels);
#elif defined(__arm__)
  if (cpu.neon_fma) supported.push_back(&kNeonFmaKernels);
  if (cpu.neon) supported.push_back(&kNeonKernels);
#endif
  supported.push_back(&kReferenceKernels);
  return supported;
}

const Kernels& SelectedKernels() {
  const char* forced = std::getenv("GRAPHPRESS_KERNELS");
  std::string names;
  for (const Kernels* kernels : SupportedKernels()) {
    if (!forced || !*forced || std::strcmp(forced, kernels->name) == 0) return *kernels;
    names += std::string(" ") + kernels->name;
  }
  throw std::runtime_error(std::string("GRAPHPRESS_KERNELS=") + forced +
                           " is not a kernel path of this CPU; unset it or use one of:" + names);
}

}  // namespace graphpress
