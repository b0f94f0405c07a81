/* Runs of numbers with one separator after each, which is what nearly all of a wide row is.
 *
 * A window of text is checked all at once, with a bit for each character. The numbers of the two commonest forms with
 * which it starts are then converted in vectors: short integers such as 255, and short decimals such as -0.611756.
 */
#ifndef CNTKLITE_RUNS_H
#define CNTKLITE_RUNS_H

#include "lanes.h"
#include "numbers.h"

enum { MIN_CHARACTERS = 16 }; /* of one form, for it to be worth taking them together */

/* The characters from `lowest` to `highest`. */
INLINE uint64_t find(const char *window, unsigned char lowest, unsigned char highest)
{
#ifdef __AVX512VBMI2__
    const __m512i text = _mm512_loadu_si512(window);
    if (lowest == highest)
        return _mm512_cmpeq_epi8_mask(text, _mm512_set1_epi8((char)lowest));
    return _mm512_cmple_epu8_mask((__m512i)((Window)text - lowest), _mm512_set1_epi8((char)(highest - lowest)));
#else
    uint64_t found = 0;
    for (int offset = 0; offset < WINDOW; offset += sizeof(Bytes))
        found |= bits_of(load_bytes(window + offset) - lowest <= (unsigned char)(highest - lowest)) << offset;
    return found;
#endif
}

INLINE uint64_t before_first(uint64_t faults) { return (faults - 1) & ~faults; }
INLINE int last_of(uint64_t bits) { return WINDOW - 1 - __builtin_clzll(bits); }

/* The separators after the leading numbers that are 1 to 4 digits. */
INLINE uint64_t short_integer_ends(uint64_t digits, uint64_t separators)
{
    const uint64_t twos = digits & digits << 1, fives = twos & twos << 2 & digits << 4;
    const uint64_t ends = separators & digits << 1;
    return ends & before_first(~(digits | ends) | fives);
}

/* The same for those that are an optional minus, 1 to 3 digits, a point, and 1 to 8 digits. */
INLINE uint64_t short_decimal_ends(uint64_t digits, uint64_t separators, uint64_t points, uint64_t minuses)
{
    const uint64_t twos = digits & digits << 1, fours = twos & twos << 2, nines = fours & fours << 4 & digits << 8;
    const uint64_t starts = separators << 1 | 1, signs = minuses & starts, firsts = (starts ^ signs) | signs << 1;
    const uint64_t ends = separators & digits << 1;
    const uint64_t after_whole_parts = (digits + (firsts & digits)) & ~digits; /* a carry runs along the digits */
    const uint64_t misplaced = ~(digits | ends | points | signs) | (firsts & ~digits) | (after_whole_parts ^ points);
    return ends & before_first(misplaced | (points & fours << 1) | nines);
}

INLINE const char *parse_typed_run(const char *at, char separator, char decimal_point, char *values, int64_t *next,
                                   int64_t stop, bool is_double)
{
    const size_t size = value_size(is_double);
    int64_t index = *next;
    while (index < stop) {
        const char *window = at;
        const uint64_t digits = find(window, '0', '9'), separators = find(window, separator, separator);
        uint64_t points = find(window, decimal_point, decimal_point);
        const bool has_decimals = points & ((1 << MIN_CHARACTERS) - 1);
        uint64_t ends = has_decimals ? short_decimal_ends(digits, separators, points, find(window, '-', '-'))
                                     : short_integer_ends(digits, separators);
        if (ends >> MIN_CHARACTERS) {
            int64_t count = __builtin_popcountll(ends);
            for (; count > stop - index; count--)
                ends ^= UINT64_C(1) << last_of(ends);
            char *place = values + index * size;
            if (has_decimals)
                for (int64_t done = 0; done < count; done += LANES)
                    store_decimals(gather_decimals(window, &points), place + done * size, is_double);
            else
                store_integers(window, ends, place, is_double);
            at = window + last_of(ends) + 1;
            index += count;
            continue;
        }
        for (ends = separators; ends && index < stop; ends &= ends - 1, index++) {
            const char *end = window + __builtin_ctzll(ends);
            if (parse_number(at, decimal_point, values, index, is_double) != end)
                break;
            at = end + 1;
        }
        if (ends || at == window)
            break;
    }
    *next = index;
    return at;
}

/* Stores numbers from element `*next` to below `stop`, and returns where the first field starts that it did not take.
 * It may overwrite the SPARE_VALUES elements after those. The separator is no newline and no part of any number, and
 * `at` follows it or a blank. */
static __attribute__((noinline)) const char *parse_run(const Cursor *cursor, const char *at, char separator,
                                                       char decimal_point, void *values, int64_t *next, int64_t stop)
{
    if (at - cursor->text < LANE_BYTES) /* lanes reach back */
        return at;
    return cursor->is_double ? parse_typed_run(at, separator, decimal_point, values, next, stop, true)
                             : parse_typed_run(at, separator, decimal_point, values, next, stop, false);
}

#endif
