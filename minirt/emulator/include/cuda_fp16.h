// As in CUDA, a half is a struct, so that arithmetic on one by mistake does not compile.
#pragma once

struct __half {
    _Float16 value;
};

using half = __half;

inline float __half2float(__half x) {
    return x.value;
}

inline __half __float2half(float x) {
    return {_Float16(x)};
}

inline __half __double2half(double x) {
    return {_Float16(x)};
}
