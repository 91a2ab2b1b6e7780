// Reads grouped weights one at a time, for lookups and for the reference kernels.

#ifndef GRAPHPRESS_TOOLS_KERNELS_GROUPS_H_
#define GRAPHPRESS_TOOLS_KERNELS_GROUPS_H_

#include "tools/kernels/group_kernels.h"

namespace graphpress {

// Writes one channel's kGroupInputs signed codes.
void ReadGroupCodes(const uint8_t* block, int bits, int channel, int8_t* codes);

float FromBfloat16(uint16_t bits);

// Multiplies kGroupInputs values by the Hadamard matrix of ones and minus ones.
void RotateGroup(float* values);

}  // namespace graphpress

#endif  // GRAPHPRESS_TOOLS_KERNELS_GROUPS_H_
