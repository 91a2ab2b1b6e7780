#include "tools/kernels/dispatch.h"

#include <cstdlib>
#include <cstring>
#include <stdexcept>
#include <string>

namespace graphpress {

std::vector<const Kernels*> SupportedKernels() {
  std::vector<const Kernels*> supported;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
      __builtin_cpu_supports("avx512vnni")) {
    supported.push_back(&kAvx512VnniKernels);
  }
  if (__builtin_cpu_supports("avx2")) supported.push_back(&kAvx2Kernels);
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
