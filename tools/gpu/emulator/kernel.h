/* What CUDA gives a kernel for free, so that g++ can compile the kernel's text unchanged.
 *
 * Like NVRTC, it includes no standard header. It has only what cntklite's kernels use: a kernel that needs more, such
 * as a warp shuffle, does not compile until that is added here.
 */
#pragma once

struct Dimensions {
    unsigned x, y, z;
};

/* How the emulated driver calls a kernel. Its arguments are 64-bit words, or structs of them without pointers. */
struct Entry {
    unsigned argument_count;
    const bool *is_pointer;
    const unsigned *starts; /* each argument's first word, and then the number of words */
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
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b)
{
    return (unsigned __int128)a * b >> 64;
}

/* Overloads of the C library's functions. They name its symbols, since its declarations would clash with them. */
#define UNARY(name) \
    float name(float) __asm__(#name "f"); \
    double name(double) __asm__(#name);
UNARY(fabs) UNARY(floor) UNARY(ceil) UNARY(round) UNARY(trunc) UNARY(sqrt) UNARY(exp) UNARY(log) UNARY(log1p)
UNARY(sin) UNARY(cos) UNARY(tan) UNARY(asin) UNARY(acos) UNARY(atan)
UNARY(sinh) UNARY(cosh) UNARY(tanh) UNARY(asinh) UNARY(atanh)
#undef UNARY
float pow(float, float) __asm__("powf");
double pow(double, double) __asm__("pow");

template <class T> constexpr bool is_pointer = false;
template <class T> constexpr bool is_pointer<T *> = true;

template <auto kernel> struct Exported;
template <class... Arguments, void (*kernel)(Arguments...)> struct Exported<kernel> {
    static_assert(((alignof(Arguments) == 8) && ...), "every argument of a kernel is made of 64-bit words");
    static constexpr bool pointers[] = {is_pointer<Arguments>...};

    struct Layout {
        unsigned starts[sizeof...(Arguments) + 1];
    };

    static constexpr Layout layout = [] {
        unsigned end = 0;
        return Layout{{0, end += sizeof(Arguments) / 8 ...}};
    }();

    template <unsigned... position> static void unpack(const unsigned long long *words)
    {
        kernel(*(const Arguments *)(words + layout.starts[position])...);
    }

    static constexpr Entry entry = {sizeof...(Arguments), pointers, layout.starts,
                                    unpack<__integer_pack(sizeof...(Arguments))...>};
};

/* nvrtc.cpp appends this for each kernel. */
#define EXPORT_KERNEL(name) \
    extern "C" __attribute__((visibility("default"))) const Entry entry_##name = Exported<name>::entry;

#endif
