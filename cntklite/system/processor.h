/* What both C libraries need of the system: how a function is exported, and what the processor runs. */
#ifndef CNTKLITE_PROCESSOR_H
#define CNTKLITE_PROCESSOR_H

#include <stdbool.h>

#ifdef _WIN32
#define EXPORT __attribute__((dllexport))
#else
#define EXPORT __attribute__((visibility("default")))
#endif

#if defined(__AVX512F__) || defined(__aarch64__)
enum { VECTOR_REGISTERS = 32 };
#else
enum { VECTOR_REGISTERS = 16 };
#endif

#ifdef __x86_64__
#include <cpuid.h> /* __builtin_cpu_supports finds nothing in a Windows library that Clang has built */

/* Whether the processor has these features of CPUID's leaves 1 and 7, and the system saves these registers. */
static inline bool has_features(unsigned basic, unsigned extended, unsigned registers)
{
    unsigned eax, ebx, ecx, edx;
    basic |= bit_OSXSAVE;
    if (!__get_cpuid(1, &eax, &ebx, &ecx, &edx) || (ecx & basic) != basic)
        return false;
    if (!__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) || (ebx & extended) != extended)
        return false;
    __asm__("xgetbv" : "=a"(eax), "=d"(edx) : "c"(0));
    return (eax & registers) == registers;
}

enum { AVX_REGISTERS = 0x06, AVX512_REGISTERS = 0xe6 };

static inline bool runs_avx2(void)
{
    return has_features(bit_AVX | bit_FMA | bit_POPCNT, bit_AVX2 | bit_BMI | bit_BMI2, AVX_REGISTERS);
}

static inline bool runs_avx512(void)
{
    const unsigned extended = bit_AVX512F | bit_AVX512BW | bit_AVX512CD | bit_AVX512DQ | bit_AVX512VL;
    return runs_avx2() && has_features(0, extended, AVX512_REGISTERS);
}

/* Whether it also permutes and compresses single bytes, as Ice Lake, Zen 4 and later ones do. */
static inline bool runs_avx512_vbmi2(void)
{
    const unsigned wanted = bit_AVX512VBMI | bit_AVX512VBMI2;
    unsigned eax, ebx, ecx, edx;
    return runs_avx512() && __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) && (ecx & wanted) == wanted;
}
#else
static inline bool runs_avx2(void) { return false; }
static inline bool runs_avx512(void) { return false; }
static inline bool runs_avx512_vbmi2(void) { return false; }
#endif

#endif
