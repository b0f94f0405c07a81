/* What the parsers share.
 *
 * They are only the fast path. Each takes well-formed lines and stops in front of any other, which its Python twin
 * then accepts or reports. structures.py declares the same structures and constants.
 */
#ifndef CNTKLITE_TEXT_H
#define CNTKLITE_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "../../system/processor.h"

#ifdef __SSE2__
#include <immintrin.h>
#endif

#ifdef __AVX2__
enum { VECTOR_BYTES = 32 };
#else
enum { VECTOR_BYTES = 16 };
#endif

#define INLINE static inline __attribute__((always_inline))
#define EVERY_BYTE(byte) (UINT64_C(0x0101010101010101) * (byte))

/* The text ends in a newline, and this many more bytes can be read, so that words and vectors may overhang it. */
enum { OVERHANG = 128 };

typedef struct {
    const char *text;
    int64_t size;
    int64_t position, line; /* of the next line */
    int64_t rows;           /* that have data, so far */
    int64_t is_double;
} Cursor;

typedef unsigned char Bytes __attribute__((vector_size(VECTOR_BYTES)));
typedef signed char Comparison __attribute__((vector_size(VECTOR_BYTES)));

INLINE Bytes load_bytes(const char *at)
{
    Bytes bytes;
    memcpy(&bytes, at, sizeof bytes);
    return bytes;
}

/* A bit for each byte for which it holds. */
INLINE uint64_t bits_of(Comparison comparison)
{
#if defined(__AVX2__)
    return (unsigned)_mm256_movemask_epi8((__m256i)comparison);
#elif defined(__SSE2__)
    return (unsigned)_mm_movemask_epi8((__m128i)comparison);
#else
    /* Multiplying adds up a word's bytes, in either byte order, and these have no bit in common. */
    const Bytes bits = (Bytes)comparison & (Bytes){1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint64_t halves[2];
    memcpy(halves, &bits, sizeof halves);
    return halves[0] * EVERY_BYTE(1) >> 56 | halves[1] * EVERY_BYTE(1) >> 56 << 8;
#endif
}

/* Whether all are whole numbers from +0 to 255. If so, `bytes` holds them. */
EXPORT int narrow(const void *values, int64_t count, int is_double, uint8_t *bytes);

INLINE bool is_digit(char c) { return (unsigned char)(c - '0') < 10; }
INLINE bool is_blank(char c) { return c == ' ' || c == '\t' || c == '\r'; }

INLINE const char *skip_blanks(const char *at)
{
    while (is_blank(*at))
        at++;
    return at;
}

INLINE void finish_line(Cursor *cursor, const char *at, bool has_data)
{
    const char *end = *at == '\n' ? at : memchr(at, '\n', cursor->text + cursor->size - at);
    cursor->rows += has_data;
    cursor->position = end + 1 - cursor->text;
    cursor->line++;
}

#endif
