#include "tools/kernels/groups.h"

#include <cstring>

namespace graphpress {

void ReadGroupCodes(const uint8_t* block, int bits, int channel, int8_t* codes) {
  constexpr int kSteps = kGroupInputs / 4;
  // Each line of a plane holds `width` bits of as many steps as fit in a byte.
  const auto field = [&](int first_line, int width, int step) {
    uint32_t four;
    std::memcpy(&four, block + (first_line + step * width / 8) * kBlockLineBytes + 4 * channel, 4);
    return four >> step * width % 8 & ((1u << width) - 1) * 0x01010101u;
  };
  for (int step = 0; step < kSteps; ++step) {
    const uint32_t four = bits == 8   ? field(0, 8, step)
                          : bits == 4 ? field(0, 4, step)
                                      : field(0, 4, step) | field(kSteps / 2, bits - 4, step) << 4;
    std::memcpy(codes + 4 * step, &four, sizeof four);
  }
  for (int i = 0; bits < 8 && i < kGroupInputs; ++i) codes[i] -= 1 << (bits - 1);
}

float FromBfloat16(uint16_t bits) {
  const uint32_t wide = uint32_t{bits} << 16;
  float value;
  std::memcpy(&value, &wide, sizeof value);
  return value;
}

void RotateGroup(float* values) {
  for (int distance = 1; distance < kGroupInputs; distance *= 2) {
    for (int first = 0; first < kGroupInputs; first += 2 * distance) {
      for (int i = first; i < first + distance; ++i) {
        const float a = values[i], b = values[i + distance];
        values[i] = a + b, values[i + distance] = a - b;
      }
    }
  }
}

}  // namespace graphpress
