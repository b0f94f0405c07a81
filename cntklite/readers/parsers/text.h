/* What both parsers share.
 *
 * They are only the fast path. Each takes well-formed lines and stops in front of any other, which its Python twin
 * then accepts or reports. Structures match those in the Python files, field by field.
 */
#ifndef CNTKLITE_TEXT_H
#define CNTKLITE_TEXT_H

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))

/* The text ends in a newline, and this many more bytes can be read, so that words and vectors may overhang it. */
enum { OVERHANG = 128 };

typedef struct {
    const char *text;
    int64_t size;
    int64_t position, line; /* of the next line */
    int64_t rows;           /* that have data, so far */
    int64_t is_double;
} Cursor;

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
