/* What CUDA gives a kernel for free, so that g++ can compile the kernel's text unchanged.
 *
 * Like NVRTC, it includes no standard header. It has only what cntklite's kernels use: a kernel that needs more, such
 * as a warp shuffle, does not compile until that is added here.
 */
#pragma once

struct Dimensions {
    unsigned x, y, z;
};

/* How the emulated driver calls a kernel. Its arguments are all 64-bit words. */
struct Entry {
    unsigned argument_count;
    const bool *is_pointer;
    void (*run)(const unsigned long long *arguments);
};

extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
int __syncthreads_or(int predicate);
}

#ifndef EMULATOR_ITSELF

#define __global__
#define __device__
#define __shared__ static /* blocks run one after another */

inline void __syncthreads() { __syncthreads_or(0); }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline float __fmul_rn(float a, float b) { return a * b; }

/* Overloads of the C library's functions. They name its symbols, since its declarations would clash with them. */
#define UNARY(name) \
    float name(float) __asm__(#name "f"); \
    double name(double) __asm__(#name);
UNARY(fabs) UNARY(floor) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(log1p) UNARY(sin) UNARY(cos)
UNARY(asin) UNARY(acos) UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(atanh)
#undef UNARY
float pow(float, float) __asm__("powf");
double pow(double, double) __asm__("pow");

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T *> = true;

template <auto kernel> struct Exported;
template <class... Arguments, void (*kernel)(Arguments...)> struct Exported<kernel> {
    static_assert(((sizeof(Arguments) == 8) && ...), "every argument of a kernel is a 64-bit word");
    static constexpr bool pointers[] = {is_pointer<Arguments>...};

    template <unsigned... position> static void unpack(const unsigned long long *words)
    {
        kernel(__builtin_bit_cast(Arguments, words[position])...);
    }

    static constexpr Entry entry = {sizeof...(Arguments), pointers, unpack<__integer_pack(sizeof...(Arguments))...>};
};

/* nvrtc.cpp appends this for each kernel. */
#define EXPORT_KERNEL(name) \
    extern "C" __attribute__((visibility("default"))) const Entry entry_##name = Exported<name>::entry;

#endif
