// Every kernel path must give the reference's bytes, over seeded sweeps of shapes and values,
// and on empty batches, single pixels, NaNs and infinities.
// ops_test.py and raw_ops_test.py check those bytes against the documented arithmetic.
//
// An argument n runs only one case in n, for emulators.

#include <atomic>
#include <iostream>

#include "tests/engine/case.h"
#include "tools/kernels/dispatch.h"
#include "tools/kernels/paired_kernels.h"
#include "tools/kernels/step_list_kernels.h"

namespace graphpress {

#ifdef GRAPHPRESS_EMULATED_PATHS
extern const Kernels kEmulatedAvxVnniKernels, kEmulatedAvx512Kernels, kEmulatedAvx512VnniKernels,
    kEmulatedAvx512ZenKernels, kEmulatedAmxKernels;
#endif

namespace {

std::atomic<int> winograd_calls = 0, list_calls = 0, paired_blocks = 0, excess_steps = 0,
                 large_runs = 0;

// The same kernels, but the engine takes Winograd wherever it is allowed. It counts rare tasks.
Kernels PreferringWinograd(const Kernels& kernels) {
  static const Kernels* original;
  original = &kernels;
  Kernels eager = kernels;
  eager.rates.bytes = 1e-6;
  eager.winograd = [](const WinogradTask& task) {
    ++winograd_calls;
    original->winograd(task);
  };
  if (kernels.list_steps) {
    eager.list_steps = [](const StepListTask& task) {
      if (!original->list_steps(task)) return false;
      return large_runs += task.lists[0].large_run_count, true;
    };
  }
  if (!kernels.list_inputs) return eager;
  eager.list_inputs = [](const ListTask& task) {
    return ++list_calls, original->list_inputs(task);
  };
  eager.pair_rows = [](const PairingTask& task) {
    if (!original->pair_rows(task)) return false;
    return ++paired_blocks, excess_steps += task.tiles[0].excess_count, true;
  };
  return eager;
}

// A case that has been changed may be refused, but then by every path.
std::string OutcomeOrRefusal(const Case& layer, const Kernels& kernels, int threads) {
  try {
    return layer.Run(kernels, threads);
  } catch (const std::runtime_error& error) {
    return error.what();
  }
}

int RunSweeps(int thinning) {
  std::vector<const Kernels*> paths = SupportedKernels();
#ifdef GRAPHPRESS_EMULATED_PATHS
  paths.insert(paths.end(),
               {&kEmulatedAvxVnniKernels, &kEmulatedAvx512Kernels, &kEmulatedAvx512VnniKernels,
                &kEmulatedAvx512ZenKernels, &kEmulatedAmxKernels});
#endif
  std::cout << "chosen: " << SelectedKernels().name << "\n";
  for (const Kernels* kernels : paths) std::cout << "path: " << kernels->name << "\n";
  std::minstd_rand choices;  // Apart from the cases' generator, since the paths depend on the CPU.
  int passed = 0, failed = 0;
  uint32_t checksum = 0;
  const auto compare = [&](const Case& layer, const std::string& expected) {
    for (const uint8_t byte : expected) checksum = checksum * 1000003 + byte;
    for (const Kernels* kernels : paths) {
      const int few = kernels == &kReferenceKernels ? 2 + choices() % 2 : 1 + choices() % 3;
      const int threads = choices() % 32 ? few : 16;  // So many cut a layer otherwise.
      const Kernels tried = choices() % 3 ? PreferringWinograd(*kernels) : *kernels;
      const bool same = OutcomeOrRefusal(layer, tried, threads) == expected;
      ++(same ? passed : failed);
      if (!same)
        std::cout << kernels->name << ", " << threads << " threads: " << layer.text() << "\n";
    }
  };
  for (const auto& [make, count] : Sweeps()) {
    for (int i = 0; i < count; i += thinning) {
      Case layer = make();
      compare(layer, layer.Run(kReferenceKernels, 1));
      if (Between(0, 1)) continue;
      (layer.*OneOf({&Case::EmptyTheBatch, &Case::KeepOnePixel, &Case::AddSpecialFloats}))();
      compare(layer, OutcomeOrRefusal(layer, kReferenceKernels, 1));
    }
  }
  std::cout << "checksum: " << checksum << "\n"
            << passed << " passed, " << failed << " failed, with " << winograd_calls
            << " Winograd tasks, " << list_calls << " listing tasks and " << paired_blocks
            << " paired blocks\n";
  const auto any_has = [&](auto kernel) {
    return std::any_of(paths.begin(), paths.end(),
                       [&](const Kernels* path) { return path->*kernel; });
  };
  return failed || (any_has(&Kernels::winograd) && !winograd_calls) ||
         (any_has(&Kernels::list_inputs) && !list_calls) ||
         (any_has(&Kernels::list_steps) && !large_runs) ||
         (any_has(&Kernels::pair_rows) && !excess_steps);
}

}  // namespace
}  // namespace graphpress

int main(int argc, char** argv) {
  return graphpress::RunSweeps(argc > 1 ? std::max(std::atoi(argv[1]), 1) : 1);
}
