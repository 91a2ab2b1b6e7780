#ifndef GRAPHPRESS_TOOLS_ENGINE_THREADS_DENORMALS_H_
#define GRAPHPRESS_TOOLS_ENGINE_THREADS_DENORMALS_H_

#include <cstdint>

namespace graphpress {

// While it lives, this thread takes denormal floats as zero, as TensorFlow's threads do. They can
// be a hundred times as slow, and folded batch norms leave them in weights. 32-bit NEON knows no
// other mode, so only this one gives the same bytes everywhere.
class DenormalsAsZero {
 public:
  DenormalsAsZero() : saved_(Mode()) { SetMode(saved_ | kFlush); }
  ~DenormalsAsZero() { SetMode(saved_); }

 private:
#if defined(__x86_64__)
  static constexpr uintptr_t kFlush = 0x8040;  // For results, and for operands.
  static uintptr_t Mode() { return __builtin_ia32_stmxcsr(); }
  static void SetMode(uintptr_t mode) { __builtin_ia32_ldmxcsr(mode); }
#elif defined(__aarch64__) || defined(__arm__)
  static constexpr uintptr_t kFlush = 1 << 24;
  static uintptr_t Mode() {
    uintptr_t mode;
#ifdef __aarch64__
    asm volatile("mrs %0, fpcr" : "=r"(mode));
#else
    asm volatile("vmrs %0, fpscr" : "=r"(mode));
#endif
    return mode;
  }
  static void SetMode(uintptr_t mode) {
#ifdef __aarch64__
    asm volatile("msr fpcr, %0" : : "r"(mode) : "memory");
#else
    asm volatile("vmsr fpscr, %0" : : "r"(mode) : "memory");
#endif
  }
#else
  static constexpr uintptr_t kFlush = 0;
  static uintptr_t Mode() { return 0; }
  static void SetMode(uintptr_t) {}
#endif

  uintptr_t saved_;
};

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_ENGINE_THREADS_DENORMALS_H_
