/* Runs of numbers with one separator after each, which is what nearly all of a wide row is.
 *
 * A window of text is checked all at once, with a bit for each character. The numbers of the two commonest forms with
 * which it starts are then converted four at a time: short integers such as 255, and short decimals such as -0.611756.
 */
#ifndef CNTKLITE_RUNS_H
#define CNTKLITE_RUNS_H

#include "numbers.h"

enum { WINDOW = 64, LANES = 4, LANE_BYTES = 4 };
enum { FEWEST_CHARACTERS = 16 }; /* of one form, for it to be worth taking them together */

#define LAST_IN_WINDOW (UINT64_C(1) << (WINDOW - 1))

/* A lane holds four characters, the first in its lowest byte, or a number. */
typedef uint32_t Lanes __attribute__((vector_size(sizeof(Bytes))));
typedef int32_t Integers __attribute__((vector_size(sizeof(Bytes))));
typedef uint16_t Halves __attribute__((vector_size(sizeof(Bytes))));
typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef double Doubles __attribute__((vector_size(LANES * sizeof(double))));

/* The characters from `lowest` to `highest`. */
INLINE uint64_t find(const char *window, unsigned char lowest, unsigned char highest)
{
    uint64_t found = 0;
    for (int offset = 0; offset < WINDOW; offset += sizeof(Bytes))
        found |= bits_of(load_bytes(window + offset) - lowest <= (unsigned char)(highest - lowest)) << offset;
    return found;
}

INLINE uint64_t before_first(uint64_t faults) { return (faults - 1) & ~faults; }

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

INLINE uint32_t load_lane(const char *at)
{
    uint32_t lane;
    memcpy(&lane, at, sizeof lane);
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? __builtin_bswap32(lane) : lane;
}

typedef struct {
    const char *lane[LANES];
} Places;

/* Takes the next four out of `bits`. Once those run out, it gives places that are safe to read. */
INLINE Places next_places(const char *window, uint64_t *bits)
{
    Places places;
    for (int lane = 0; lane < LANES; lane++, *bits &= *bits - 1)
        places.lane[lane] = window + (unsigned)__builtin_ctzll(*bits | LAST_IN_WINDOW);
    return places;
}

INLINE Lanes gather(Places places, int offset)
{
    return (Lanes){load_lane(places.lane[0] + offset), load_lane(places.lane[1] + offset),
                   load_lane(places.lane[2] + offset), load_lane(places.lane[3] + offset)};
}

/* The low half of each lane times the weight, plus its high half. */
INLINE Lanes join_halves(Lanes lanes, int16_t weight)
{
#ifdef __SSE2__
    return (Lanes)_mm_madd_epi16((__m128i)lanes, _mm_set1_epi32(1 << 16 | weight));
#else
    return (lanes & 0xFFFF) * (uint32_t)weight + (lanes >> 16);
#endif
}

INLINE Lanes non_digit_bytes(Lanes text) { return (Lanes)((Bytes)text - '0' > 9); }

/* Of four digits, of which those that are ignored count as zeros. */
INLINE Lanes value_of_lanes(Lanes text, Lanes ignored)
{
    const Halves digits = (Halves)(text & ~ignored & 0x0F0F0F0F);
    return join_halves((Lanes)(digits * (1 + (10 << 8)) >> 8), 100);
}

/* All but the digits with which each lane ends. */
INLINE Lanes before_last_digits(Lanes text)
{
    Lanes bytes = non_digit_bytes(text);
    bytes |= bytes >> 8;
    return bytes | bytes >> 16;
}

/* All but the digits with which each lane starts. */
INLINE Lanes after_first_digits(Lanes text)
{
    Lanes bytes = non_digit_bytes(text);
    bytes |= bytes << 8;
    return bytes | bytes << 16;
}

/* The compiler drops whichever is not used. */
INLINE void store_four(void *values, const Doubles *doubles, Floats floats, bool is_double)
{
    memcpy(values, is_double ? (const void *)doubles : &floats, is_double ? sizeof *doubles : sizeof floats);
}

INLINE void store_integers(Places ends, void *values, bool is_double)
{
    const Lanes text = gather(ends, -LANE_BYTES);
    const Integers integers = (Integers)value_of_lanes(text, before_last_digits(text));
    const Doubles doubles = __builtin_convertvector(integers, Doubles);
    store_four(values, &doubles, __builtin_convertvector(integers, Floats), is_double);
}

/* Each is filled up to eight decimals. Its digits and 10^8 are both exact, so that one division rounds correctly. */
INLINE void store_decimals(Places points, void *values, bool is_double)
{
    const Lanes whole = gather(points, -LANE_BYTES), first = gather(points, 1), second = gather(points, 1 + LANE_BYTES);
    const Lanes before = before_last_digits(whole), after = after_first_digits(first);
    const Lanes low = value_of_lanes(second, after_first_digits(second) | (Lanes)((Integers)after >> 31));
    const Integers fraction = (Integers)join_halves(value_of_lanes(first, after) | low << 16, 10000);
    const Integers is_positive = ((Lanes)((Bytes)whole == '-') & ~(before >> 8)) == 0;
    const Doubles scale = __builtin_convertvector((is_positive & 200000000) - 100000000, Doubles);
    const Doubles digits = __builtin_convertvector((Integers)value_of_lanes(whole, before), Doubles) * 1e8 +
                           __builtin_convertvector(fraction, Doubles);
    const Doubles numbers = digits / scale;
    store_four(values, &numbers, __builtin_convertvector(numbers, Floats), is_double);
}

INLINE const char *parse_typed_run(const char *at, char separator, char decimal_point, char *values, int64_t *next,
                                   int64_t stop, bool is_double)
{
    const size_t size = is_double ? sizeof(double) : sizeof(float);
    int64_t index = *next;
    while (index < stop) {
        const char *window = at;
        const uint64_t digits = find(window, '0', '9'), separators = find(window, separator, separator);
        uint64_t ends = short_integer_ends(digits, separators), points = 0;
        if (!(ends >> FEWEST_CHARACTERS)) {
            points = find(window, decimal_point, decimal_point);
            ends = short_decimal_ends(digits, separators, points, find(window, '-', '-'));
        }
        if (ends >> FEWEST_CHARACTERS && stop - index >= LANES) {
            const int64_t room = (stop - index) / LANES * LANES; /* since the last four are stored whole */
            int64_t count = __builtin_popcountll(ends);
            for (; count > room; count--)
                ends ^= LAST_IN_WINDOW >> __builtin_clzll(ends);
            at = window + WINDOW - __builtin_clzll(ends);
            char *place = values + index * size, *end = place + count * size;
            if (points)
                for (; place < end; place += LANES * size)
                    store_decimals(next_places(window, &points), place, is_double);
            else
                for (; place < end; place += LANES * size)
                    store_integers(next_places(window, &ends), place, is_double);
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

#if defined(__x86_64__) && defined(__SSE2__)
#define HAS_AVX2_BUILD
/* The same code in fewer instructions, for the processors that have them. */
static __attribute__((target("avx2,bmi,bmi2,popcnt"))) const char *
parse_avx2_run(const char *at, char separator, char point, void *values, int64_t *next, int64_t stop, bool is_double)
{
    return is_double ? parse_typed_run(at, separator, point, values, next, stop, true)
                     : parse_typed_run(at, separator, point, values, next, stop, false);
}
#endif

/* Stores numbers from element `*next` to below `stop`, and returns where the first field starts that it did not take.
 * The elements that it leaves may hold anything. The separator is no newline and no part of any number, and `at`
 * follows it or a blank. */
static __attribute__((noinline)) const char *parse_run(const Cursor *cursor, const char *at, char separator,
                                                       char decimal_point, void *values, int64_t *next, int64_t stop)
{
    if (at - cursor->text < LANE_BYTES) /* lanes reach back */
        return at;
#ifdef HAS_AVX2_BUILD
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2"))
        return parse_avx2_run(at, separator, decimal_point, values, next, stop, cursor->is_double);
#endif
    return cursor->is_double ? parse_typed_run(at, separator, decimal_point, values, next, stop, true)
                             : parse_typed_run(at, separator, decimal_point, values, next, stop, false);
}

#endif
