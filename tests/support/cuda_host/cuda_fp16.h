// Halves. They have no operators, so that arithmetic which was meant to be in float32 cannot slip into them.
#ifndef CUDA_HOST_FP16_H
#define CUDA_HOST_FP16_H

#include "threads.h"

struct __half {
    uint16_t bits;
};
struct alignas(4) __half2 {
    __half x, y;
};
typedef __half half;
typedef __half2 half2;

inline __half __ushort_as_half(unsigned short bits) { return {bits}; }
inline unsigned short __half_as_ushort(__half x) { return x.bits; }
float __half2float(__half x);
__half __float2half_rn(float x);
inline __half __float2half(float x) { return __float2half_rn(x); }
inline float2 __half22float2(__half2 x) { return {__half2float(x.x), __half2float(x.y)}; }
inline __half2 __floats2half2_rn(float x, float y) { return {__float2half_rn(x), __float2half_rn(y)}; }
inline __half2 __half2half2(__half x) { return {x, x}; }

#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 530
__half2 __hfma2(__half2 a, __half2 b, __half2 c);
#endif

#endif
