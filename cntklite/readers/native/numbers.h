/* Decimal numbers, with the values that Python's float() gives. Eight characters at a time are read as one word. */
#ifndef CNTKLITE_NUMBERS_H
#define CNTKLITE_NUMBERS_H

#include <float.h>
#include <stdlib.h>

#include "text.h"

enum { MAX_DIGITS = 19, MAX_EXACT_POWER = 22 };

static const double POWERS_OF_TEN[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11, 1e12,
                                       1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22, 1e23, 1e24, 1e25,
                                       1e26, 1e27, 1e28, 1e29, 1e30, 1e31, 1e32, 1e33, 1e34, 1e35, 1e36, 1e37};

/* The first character is in the lowest byte. */
INLINE uint64_t load_word(const char *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? __builtin_bswap64(word) : word;
}

/* The top bit of each byte that is no digit. */
INLINE uint64_t non_digits(uint64_t word)
{
    word ^= EVERY_BYTE('0');
    return (((word & EVERY_BYTE(0x7F)) + EVERY_BYTE(0x7F - 9)) | word) & EVERY_BYTE(0x80);
}

/* Of the first 1 to 8 characters. Neighbouring digits are joined into pairs, those into fours, and those again. */
INLINE uint64_t value_of_digits(uint64_t word, int count)
{
    word = (word << (64 - 8 * count) & EVERY_BYTE(0x0F)) * (1 + (10 << 8)) >> 8;
    word = (word & UINT64_C(0x00FF00FF00FF00FF)) * (1 + (100 << 16)) >> 16;
    return (word & UINT64_C(0x0000FFFF0000FFFF)) * (1 + (UINT64_C(10000) << 32)) >> 32;
}

/* Returns where the digits end. The mantissa wraps if there are too many, which the caller finds by their count. */
INLINE const char *append_digits(const char *at, uint64_t *mantissa)
{
    static const uint32_t scales[] = {1, 10, 100, 1000, 10000, 100000, 1000000, 10000000, 100000000};
    for (;; at += 8) {
        uint64_t word = load_word(at), stops = non_digits(word);
        if (stops) {
            int count = __builtin_ctzll(stops) / 8;
            if (count)
                *mantissa = *mantissa * scales[count] + value_of_digits(word, count);
            return at + count;
        }
        *mantissa = *mantissa * scales[8] + value_of_digits(word, 8);
    }
}

/* Digits alone, and few enough to fit. Returns where they end, or NULL. */
INLINE const char *parse_index(const char *at, int64_t *index)
{
    uint64_t value = 0;
    const char *end = append_digits(at, &value);
    *index = (int64_t)value;
    return end == at || end - at > 18 ? NULL : end;
}

INLINE void store(void *values, int64_t index, double value, bool is_double)
{
    if (is_double)
        ((double *)values)[index] = value;
    else
        ((float *)values)[index] = (float)value;
}

/* Whether every double within a few steps of this one rounds to the same finite, normal float. */
INLINE bool settles_float(double estimate)
{
    enum { EXTRA_BITS = DBL_MANT_DIG - FLT_MANT_DIG, MARGIN = 8 };
    uint64_t bits;
    memcpy(&bits, &estimate, sizeof bits);
    int64_t from_tie = (int64_t)(bits & ((1 << EXTRA_BITS) - 1)) - (1 << (EXTRA_BITS - 1));
    return llabs(from_tie) > MARGIN && estimate > 2 * FLT_MIN && estimate < FLT_MAX / 2;
}

/* The size of a number whose mantissa or power of ten is no exact double; negative if Python must decide. */
static __attribute__((noinline)) double convert_long(const char *start, const char *end, char decimal_point,
                                                     uint64_t mantissa, int64_t digits, int64_t exponent,
                                                     bool is_double)
{
    if (!is_double && digits <= MAX_DIGITS && llabs(exponent) < (int64_t)(sizeof POWERS_OF_TEN / sizeof(double))) {
        double estimate = exponent < 0 ? mantissa / POWERS_OF_TEN[-exponent] : mantissa * POWERS_OF_TEN[exponent];
        if (settles_float(estimate))
            return estimate;
    }
    char copy[64], *stop;
    if (end - start >= (int64_t)sizeof copy)
        return -1;
    for (int64_t index = 0; index < end - start; index++)
        copy[index] = start[index] == decimal_point ? '.' : start[index];
    copy[end - start] = 0;
    double size = strtod(copy, &stop); /* it stops early in a locale with another decimal point */
    return *stop == 0 && size <= (is_double ? DBL_MAX : FLT_MAX) ? size : -1;
}

/* Stores a finite number as element `index` of `values`, and returns where it ends; NULL if there is none. */
INLINE const char *parse_number(const char *at, char decimal_point, void *values, int64_t index, bool is_double)
{
    static const double signs[] = {1, -1}; /* a table, since no processor can predict a branch on the sign */
    const bool is_negative = *at == '-';
    const char *start = at += is_negative | (*at == '+');
    uint64_t mantissa = 0;
    for (; is_digit(*at); at++)
        mantissa = 10 * mantissa + (*at - '0');
    int64_t digits = at - start, exponent = 0;
    if (*at == decimal_point) {
        const char *fraction = at + 1;
        at = append_digits(fraction, &mantissa);
        digits += at - fraction;
        exponent = fraction - at;
    }
    if (!digits)
        return NULL;
    if ((*at | 0x20) == 'e') {
        bool shrinks = at[1] == '-';
        at += 1 + (shrinks || at[1] == '+');
        if (!is_digit(*at))
            return NULL;
        int64_t power = 0;
        for (; is_digit(*at); at++)
            power = power < 100000 ? 10 * power + (*at - '0') : power;
        exponent += shrinks ? -power : power;
    }

    double size;
    /* With exact operands one operation rounds correctly, and the result is well inside a float's range. */
    if (digits <= MAX_DIGITS && mantissa <= UINT64_C(1) << DBL_MANT_DIG && llabs(exponent) <= MAX_EXACT_POWER)
        size = exponent < 0 ? (int64_t)mantissa / POWERS_OF_TEN[-exponent]
                            : (int64_t)mantissa * POWERS_OF_TEN[exponent];
    else if ((size = convert_long(start, at, decimal_point, mantissa, digits, exponent, is_double)) < 0)
        return NULL;
    store(values, index, size * signs[is_negative], is_double);
    return at;
}

#endif
