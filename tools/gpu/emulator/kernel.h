/* What CUDA gives a kernel for free, so that g++ can compile the kernel's text unchanged.
 *
 * Like NVRTC, it includes no standard header. It has only what cntklite's kernels use: a kernel that needs more, such
 * as a texture, does not compile until that is added here.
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

constexpr int warpSize = 32;

/* threads.cpp. `line` tells one call in the source from another. */
extern "C" {
extern Dimensions threadIdx, blockIdx, blockDim, gridDim;
int wait_for_block(int predicate, int line);
unsigned long long exchange_in_warp(unsigned mask, unsigned long long value, unsigned source_lane, int line);
void __threadfence();
unsigned atomicInc(unsigned *counter, unsigned last); /* for counting finished blocks, so it demands a fence */
}

#ifndef EMULATOR_ITSELF

#define __global__
#define __device__
#define __shared__ static /* blocks run one after another */
#define __forceinline__ inline
#define __noinline__
#define __launch_bounds__(...)

inline int __syncthreads_or(int predicate, int line = __builtin_LINE()) { return wait_for_block(predicate, line); }
inline void __syncthreads(int line = __builtin_LINE()) { wait_for_block(0, line); }

inline void __syncwarp(unsigned mask = ~0u, int line = __builtin_LINE())
{
    exchange_in_warp(mask, 0, threadIdx.x % warpSize, line);
}

/* A shuffle works within runs of `width` lanes. `source` gives the lane to read, and `first` is the run's first. */
#define SHUFFLE(name, source) \
    template <class T> T name(unsigned mask, T value, int operand, int width = warpSize, int line = __builtin_LINE()) \
    { \
        static_assert(!__is_class(T) && (sizeof(T) == 4 || sizeof(T) == 8), "only numbers can be shuffled"); \
        int lane = threadIdx.x % warpSize, first = lane & -width; \
        bool is_valid = width > 0 && width <= warpSize && !(width & (width - 1)); \
        union { unsigned long long word; T number; } bits = {}; \
        bits.number = value; \
        bits.word = exchange_in_warp(mask, bits.word, is_valid ? source : warpSize, line); \
        return bits.number; \
    }
SHUFFLE(__shfl_sync, first + (operand & (width - 1)))
SHUFFLE(__shfl_up_sync, (lane - operand >= first ? lane - operand : lane))
SHUFFLE(__shfl_down_sync, (lane + operand < first + width ? lane + operand : lane))
SHUFFLE(__shfl_xor_sync, ((lane ^ operand) < first + width ? lane ^ operand : lane))
#undef SHUFFLE

/* These choose a GPU's cache. */
template <class T> T __ldg(const T *address) { return *address; }
template <class T> T __ldcg(const T *address) { return *address; }

#define memcpy __builtin_memcpy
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
