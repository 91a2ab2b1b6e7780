// The AMX instructions that we use, on eight tiles of 16 rows by 64 bytes, and their emulation.
//
// GCC's own intrinsics do not tell the compiler which memory they touch.

#ifndef GRAPHPRESS_TOOLS_KERNELS_AMX_TILES_H_
#define GRAPHPRESS_TOOLS_KERNELS_AMX_TILES_H_

#include "tools/kernels/simd/common.h"

namespace graphpress {
namespace {

constexpr int kAmxRows = 16, kAmxRowBytes = 64;

#ifndef GRAPHPRESS_EMULATE

struct alignas(64) TileConfiguration {
  uint8_t palette, start_row, reserved[14];
  uint16_t row_bytes[16];
  uint8_t rows[16];
};

// Loading a configuration is slow, so this checks the current one first. It cannot be remembered,
// because oneDNN may have loaded its own on this thread.
GRAPHPRESS_INLINE void ConfigureTiles() {
  static constexpr TileConfiguration kWanted = {
      1, 0, {}, {64, 64, 64, 64, 64, 64, 64, 64}, {16, 16, 16, 16, 16, 16, 16, 16}};
  TileConfiguration current;
  asm volatile("sttilecfg %0" : "=m"(current));
  if (memcmp(&current, &kWanted, sizeof current)) asm volatile("ldtilecfg %0" : : "m"(kWanted));
}

template <int kTile>
GRAPHPRESS_INLINE void LoadTile(const void* from, ptrdiff_t stride) {
  asm volatile("tileloadd (%0,%1,1), %%tmm%c2" : : "r"(from), "r"(stride), "i"(kTile) : "memory");
}

template <int kTile>
GRAPHPRESS_INLINE void StoreTile(void* to, ptrdiff_t stride) {
  asm volatile("tilestored %%tmm%c2, (%0,%1,1)" : : "r"(to), "r"(stride), "i"(kTile) : "memory");
}

// Multiplies unsigned codes by signed weights.
template <int kSums, int kCodes, int kWeights>
GRAPHPRESS_INLINE void MultiplyTiles() {
  asm volatile("tdpbusd %%tmm%c2, %%tmm%c1, %%tmm%c0" : : "i"(kSums), "i"(kCodes), "i"(kWeights));
}

#else

thread_local uint8_t emulated_tiles[8][kAmxRows][kAmxRowBytes];

void ConfigureTiles() {}

template <int kTile>
void LoadTile(const void* from, ptrdiff_t stride) {
  for (int row = 0; row < kAmxRows; ++row) {
    memcpy(emulated_tiles[kTile][row], static_cast<const char*>(from) + row * stride, kAmxRowBytes);
  }
}

template <int kTile>
void StoreTile(void* to, ptrdiff_t stride) {
  for (int row = 0; row < kAmxRows; ++row) {
    memcpy(static_cast<char*>(to) + row * stride, emulated_tiles[kTile][row], kAmxRowBytes);
  }
}

template <int kSums, int kCodes, int kWeights>
void MultiplyTiles() {
  const auto &codes = emulated_tiles[kCodes], &weights = emulated_tiles[kWeights];
  for (int row = 0; row < kAmxRows; ++row) {
    for (int lane = 0; lane < kAmxRowBytes; lane += kStepBytes) {
      uint32_t sum;
      memcpy(&sum, &emulated_tiles[kSums][row][lane], sizeof sum);
      for (int i = 0; i < kAmxRowBytes; ++i) {
        sum += codes[row][i] * int8_t(weights[i / kStepBytes][lane + i % kStepBytes]);
      }
      memcpy(&emulated_tiles[kSums][row][lane], &sum, sizeof sum);
    }
  }
}

#endif

}  // namespace
}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_AMX_TILES_H_
