/* Holds parsed numbers in bytes where that loses nothing, and gives them back, for text/numbers.py. */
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

/* Writes the chosen rows of a matrix of bytes as scaled numbers. Returns false if there is no such row. */
EXPORT int widen(const uint8_t *matrix, int64_t rows, int64_t width, int64_t stride, const int64_t *chosen,
                 int64_t count, double scale, int is_double, void *values)
{
    enum { LINE = 64, ROWS_AHEAD = 3, MAX_BYTES_AHEAD = 16 * LINE };
    for (int64_t row = 0; row < count; row++)
        if (chosen[row] < 0 || chosen[row] >= rows)
            return false;
    for (int64_t row = 0; row < count; row++) {
        /* Shuffled rows come from memory, and the processor cannot foresee which. */
        for (int64_t at = 0; row + ROWS_AHEAD < count && at < width && at < MAX_BYTES_AHEAD; at += LINE)
            __builtin_prefetch(matrix + chosen[row + ROWS_AHEAD] * stride + at);
        const uint8_t *restrict bytes = matrix + chosen[row] * stride;
        if (is_double)
            for (int64_t at = 0; at < width; at++)
                ((double *)values)[row * width + at] = bytes[at] * scale;
        else
            for (int64_t at = 0; at < width; at++)
                ((float *)values)[row * width + at] = bytes[at] * (float)scale;
    }
    return true;
}
