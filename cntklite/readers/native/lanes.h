/* Converts the short numbers in a window of text, a vector at a time. runs.h has checked their form.
 *
 * A lane holds four characters, the first in its lowest byte, or a number. Vectors are stored whole.
 */
#ifndef CNTKLITE_LANES_H
#define CNTKLITE_LANES_H

#include "text.h"

enum { WINDOW = 64, LANE_BYTES = 4, LANES = VECTOR_BYTES / LANE_BYTES };
enum { SPARE_VALUES = 8 }; /* after the last row of numbers, for a vector to overhang it */

typedef uint32_t Lanes __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t Integers __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t Halves __attribute__((vector_size(VECTOR_BYTES)));
typedef float Floats __attribute__((vector_size(LANES * sizeof(float))));
typedef double Doubles __attribute__((vector_size(LANES * sizeof(double))));

typedef struct {
    const char *lane[LANES];
} Places;

/* The four characters before a decimal point, and the eight after it. */
typedef struct {
    Lanes whole, first, second;
} Decimals;

INLINE size_t value_size(bool is_double) { return is_double ? sizeof(double) : sizeof(float); }

/* Takes the next ones out of `bits`. Once those run out, it gives places that are safe to read. */
INLINE Places next_places(const char *window, uint64_t *bits)
{
    Places places;
    for (int lane = 0; lane < LANES; lane++, *bits &= *bits - 1)
        places.lane[lane] = window + (unsigned)__builtin_ctzll(*bits | UINT64_C(1) << (WINDOW - 1));
    return places;
}

/* The low half of each lane times the weight, plus its high half. */
INLINE Lanes join_halves(Lanes lanes, int16_t weight)
{
#if defined(__AVX2__)
    return (Lanes)_mm256_madd_epi16((__m256i)lanes, _mm256_set1_epi32(1 << 16 | weight));
#elif defined(__SSE2__)
    return (Lanes)_mm_madd_epi16((__m128i)lanes, _mm_set1_epi32(1 << 16 | weight));
#else
    return (lanes & 0xFFFF) * (uint32_t)weight + (lanes >> 16);
#endif
}

/* Ten times the low byte of each half, plus its high byte. */
INLINE Lanes join_digits(Lanes digits)
{
#ifdef __AVX2__
    return (Lanes)_mm256_maddubs_epi16((__m256i)digits, _mm256_set1_epi16(1 << 8 | 10));
#else
    return (Lanes)((Halves)digits * (1 + (10 << 8)) >> 8);
#endif
}

/* The sum moves the digits to the bottom of the signed range, since processors compare only signed bytes. */
INLINE Lanes non_digit_bytes(Lanes text) { return (Lanes)((Comparison)((Bytes)text + (128 - '0')) > -128 + 9); }

/* Of four digits, of which those that are ignored count as zeros. */
INLINE Lanes value_of_lanes(Lanes text, Lanes ignored)
{
    return join_halves(join_digits(text & 0x0F0F0F0F & ~ignored), 100);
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

/* Stores `count` of the integers with which the lanes end, from lane `first` on. */
INLINE void store_lanes(Lanes text, int first, int count, void *values, bool is_double)
{
    const Integers integers = (Integers)value_of_lanes(text, before_last_digits(text));
    const Doubles doubles = __builtin_convertvector(integers, Doubles);
    const Floats floats = __builtin_convertvector(integers, Floats); /* the compiler drops the one that is not used */
    const size_t size = value_size(is_double);
    memcpy(values, (is_double ? (const char *)&doubles : (const char *)&floats) + first * size, count * size);
}

/* A macro, since a function that returns so wide a vector gets a warning. GCC would convert it in two halves. */
#ifdef __AVX512VBMI2__
#define AS_DOUBLES(integers) ((Doubles)_mm512_cvtepi32_pd((__m256i)(integers)))
#else
#define AS_DOUBLES(integers) __builtin_convertvector((Integers)(integers), Doubles)
#endif

/* Each is filled up to eight decimals. */
INLINE void store_decimals(Decimals text, void *values, bool is_double)
{
    const Lanes before = before_last_digits(text.whole), after = after_first_digits(text.first);
    const Lanes low = value_of_lanes(text.second, after_first_digits(text.second) | (Lanes)((Integers)after >> 31));
    const Integers decimals = (Integers)join_halves(value_of_lanes(text.first, after) | low << 16, 10000);
    const Integers is_positive = ((Lanes)((Bytes)text.whole == '-') & ~(before >> 8)) == 0;
    const Doubles whole = AS_DOUBLES(value_of_lanes(text.whole, before)), fraction = AS_DOUBLES(decimals);
    if (is_double) { /* the digits and 10^8 are both exact, so one division rounds correctly */
        const Doubles scale = AS_DOUBLES((is_positive & 200000000) - 100000000);
        const Doubles numbers = (whole * 1e8 + fraction) / scale;
        memcpy(values, &numbers, sizeof numbers);
    } else { /* no such number is within 2^-44 of a tie between two floats, so a near double will do */
        const Integers sizes = (Integers)__builtin_convertvector(whole + fraction * 1e-8, Floats);
        const Integers numbers = sizes | (~is_positive & INT32_MIN);
        memcpy(values, &numbers, sizeof numbers);
    }
}

#if defined(__AVX512VBMI2__)

typedef unsigned char Window __attribute__((vector_size(WINDOW)));

static const Window POSITIONS = {0,  1,  2,  3,  4,  5,  6,  7,  8,  9,  10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21,
                                 22, 23, 24, 25, 26, 27, 28, 29, 30, 31, 32, 33, 34, 35, 36, 37, 38, 39, 40, 41, 42, 43,
                                 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 54, 55, 56, 57, 58, 59, 60, 61, 62, 63};

/* A lane for each of `bits` after the first `skipped`, with the bit's position in all its bytes. */
INLINE Window positions_of(uint64_t bits, int skipped)
{
    const __m512i positions = _mm512_maskz_compress_epi8(bits, (__m512i)POSITIONS);
    return (Window)_mm512_permutexvar_epi8((__m512i)(POSITIONS / LANE_BYTES + (uint8_t)skipped), positions);
}

/* The four characters from each lane's start. Those before `lowest` are 0, and those past the window are any of its. */
INLINE __m512i lanes_from(const char *window, Window starts, Window lowest)
{
    const __m512i sources = (__m512i)(starts + POSITIONS % LANE_BYTES);
    const __mmask64 is_wanted = _mm512_cmpge_epi8_mask(sources, (__m512i)lowest);
    return _mm512_maskz_permutexvar_epi8(is_wanted, sources, _mm512_loadu_si512(window));
}

INLINE Decimals gather_decimals(const char *window, uint64_t *bits)
{
    const Window points = positions_of(*bits, 0), zeros = {0};
    *bits = _pdep_u64(UINT64_MAX << LANES, *bits);
    return (Decimals){(Lanes)_mm512_castsi512_si256(lanes_from(window, points - LANE_BYTES, zeros)),
                      (Lanes)_mm512_castsi512_si256(lanes_from(window, points + 1, zeros)),
                      (Lanes)_mm512_castsi512_si256(lanes_from(window, points + 1 + LANE_BYTES, zeros))};
}

/* No more than 32 numbers end in a window, and they are taken 16 at a time. */
INLINE void store_integers(const char *window, uint64_t ends, char *values, bool is_double)
{
    const uint64_t wanted = (UINT64_C(1) << __builtin_popcountll(ends)) - 1, starts = ends << 1 | 1;
    for (int done = 0; done < WINDOW / 2; done += 2 * LANES) {
        const __m512i text = lanes_from(window, positions_of(ends, done) - LANE_BYTES, positions_of(starts, done));
        const __m512i pairs = _mm512_maddubs_epi16(text & _mm512_set1_epi8(0x0F), _mm512_set1_epi16(1 << 8 | 10));
        const __m512i integers = _mm512_madd_epi16(pairs, _mm512_set1_epi32(1 << 16 | 100));
        if (is_double) {
            const __m512d low = _mm512_cvtepi32_pd(_mm512_castsi512_si256(integers));
            const __m512d high = _mm512_cvtepi32_pd(_mm512_extracti64x4_epi64(integers, 1));
            _mm512_mask_storeu_pd((double *)values + done, (__mmask8)(wanted >> done), low);
            _mm512_mask_storeu_pd((double *)values + done + LANES, (__mmask8)(wanted >> (done + LANES)), high);
        } else {
            _mm512_mask_storeu_ps((float *)values + done, (__mmask16)(wanted >> done), _mm512_cvtepi32_ps(integers));
        }
    }
}

#elif defined(__AVX2__)

INLINE __m256i load_halves(const void *low, const void *high)
{
    return _mm256_set_m128i(_mm_loadu_si128(high), _mm_loadu_si128(low));
}

/* One load brings all of a number. Its point is dropped, and the lanes of four numbers are transposed. */
INLINE Decimals gather_decimals(const char *window, uint64_t *bits)
{
    const Places points = next_places(window, bits);
    const __m256i no_point = _mm256_broadcastsi128_si256(_mm_setr_epi32(0x03020100, 0x08070605, 0x0C0B0A09, 0));
    __m256i texts[4];
    for (int lane = 0; lane < 4; lane++)
        texts[lane] = _mm256_shuffle_epi8(
            load_halves(points.lane[lane] - LANE_BYTES, points.lane[lane + 4] - LANE_BYTES), no_point);
    const __m256i fronts[] = {_mm256_unpacklo_epi32(texts[0], texts[1]), _mm256_unpacklo_epi32(texts[2], texts[3])};
    const __m256i backs[] = {_mm256_unpackhi_epi32(texts[0], texts[1]), _mm256_unpackhi_epi32(texts[2], texts[3])};
    return (Decimals){(Lanes)_mm256_unpacklo_epi64(fronts[0], fronts[1]),
                      (Lanes)_mm256_unpackhi_epi64(fronts[0], fronts[1]),
                      (Lanes)_mm256_unpacklo_epi64(backs[0], backs[1])};
}

/* At most four numbers end within eight characters. For each set of such ends, this shuffle gives them a lane each. */
static unsigned char lanes_for_ends[1 << 8][4 * LANE_BYTES];

static __attribute__((constructor)) void list_lanes_for_ends(void)
{
    for (unsigned ends = 0; ends < 1 << 8; ends++)
        for (unsigned left = ends, lane = 0; left && lane < 4; left &= left - 1, lane++)
            for (int byte = 0; byte < LANE_BYTES; byte++)
                lanes_for_ends[ends][lane * LANE_BYTES + byte] = (unsigned char)(__builtin_ctz(left) + byte);
}

INLINE void store_integers(const char *window, uint64_t ends, char *values, bool is_double)
{
    for (const char *at = window - LANE_BYTES; at < window + WINDOW - LANE_BYTES; at += 16, ends >>= 16) {
        const uint8_t low = (uint8_t)ends, high = (uint8_t)(ends >> 8);
        const __m256i shuffle = load_halves(lanes_for_ends[low], lanes_for_ends[high]);
        const Lanes text = (Lanes)_mm256_shuffle_epi8(load_halves(at, at + 8), shuffle);
        store_lanes(text, 0, 4, values, is_double);
        values += __builtin_popcount(low) * value_size(is_double);
        store_lanes(text, 4, 4, values, is_double);
        values += __builtin_popcount(high) * value_size(is_double);
    }
}

#else

INLINE uint32_t load_lane(const char *at)
{
    uint32_t lane;
    memcpy(&lane, at, sizeof lane);
    return __BYTE_ORDER__ == __ORDER_BIG_ENDIAN__ ? __builtin_bswap32(lane) : lane;
}

INLINE Lanes gather(Places places, int offset)
{
    return (Lanes){load_lane(places.lane[0] + offset), load_lane(places.lane[1] + offset),
                   load_lane(places.lane[2] + offset), load_lane(places.lane[3] + offset)};
}

INLINE Decimals gather_decimals(const char *window, uint64_t *bits)
{
    const Places points = next_places(window, bits);
    return (Decimals){gather(points, -LANE_BYTES), gather(points, 1), gather(points, 1 + LANE_BYTES)};
}

INLINE void store_integers(const char *window, uint64_t ends, char *values, bool is_double)
{
    for (; ends; values += LANES * value_size(is_double))
        store_lanes(gather(next_places(window, &ends), -LANE_BYTES), 0, LANES, values, is_double);
}

#endif

#endif
