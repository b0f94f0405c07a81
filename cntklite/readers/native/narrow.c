/* Holds parsed numbers in bytes where that loses nothing, for text/numbers.py. */
#include "text.h"

enum { STEP = 1024 }; /* numbers between two looks at whether to go on */

/* Adding the shift leaves a whole number in the lowest bits, with no conversion that could overflow. */
#define NARROW(name, Real, Bits, shift)                                                                                \
    static bool name(const Real *values, int64_t count, uint8_t *restrict bytes)                                       \
    {                                                                                                                  \
        Bits differences = 0;                                                                                          \
        for (int64_t index = 0; index < count; index++) {                                                              \
            const union { Real real; Bits bits; } value = {values[index]}, sum = {value.real + shift},                 \
                                                  restored = {(Real)(int32_t)(sum.bits & UINT8_MAX)};                  \
            bytes[index] = (uint8_t)sum.bits;                                                                          \
            differences |= value.bits ^ restored.bits;                                                                 \
        }                                                                                                              \
        return !differences;                                                                                           \
    }

NARROW(narrow_floats, float, uint32_t, 0x1p23f)
NARROW(narrow_doubles, double, uint64_t, 0x1p52)

EXPORT int narrow(const void *values, int64_t count, int is_double, uint8_t *bytes)
{
    for (int64_t done = 0; done < count; done += STEP) {
        const int64_t size = count - done < STEP ? count - done : STEP;
        if (!(is_double ? narrow_doubles((const double *)values + done, size, bytes + done)
                        : narrow_floats((const float *)values + done, size, bytes + done)))
            return false;
    }
    return true;
}
