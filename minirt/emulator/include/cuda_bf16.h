// A bfloat16 is the upper half of a float.
#pragma once

struct __nv_bfloat16 {
    uint16_t bits;
};

inline float __bfloat162float(__nv_bfloat16 x) {
    return __builtin_bit_cast(float, uint32_t(x.bits) << 16);
}

inline __nv_bfloat16 __float2bfloat16(float x) {
    uint32_t bits = __builtin_bit_cast(uint32_t, x);
    uint32_t rounded = bits + 0x7fff + (bits >> 16 & 1);  // half to even
    return {uint16_t(x != x ? 0x7fff : rounded >> 16)};
}
