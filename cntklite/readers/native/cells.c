/* Cuts lines of a named table into cells, and finds each column's different texts, for named_table/cutting.py. */
#include "text.h"

typedef struct {
    int32_t start, size;
} Cell;

INLINE bool ends_line(char byte)
{
    return byte == '\n' || byte == '\r';
}

/* Fills `cells` column by column. The text must have a newline after its `size` bytes. */
static bool cut(const char *text, int32_t size, char mark, int64_t rows, int64_t width, Cell *cells)
{
    int32_t at = 0;
    for (int64_t row = 0; row < rows; row++)
        for (int64_t column = 0; column < width; column++) {
            if (at > size)
                return false;
            while (text[at] == ' ')
                at++;
            bool is_quoted = text[at] == '"';
            char closer = is_quoted ? '"' : mark;
            int32_t start = at += is_quoted;
            while (text[at] != closer && !ends_line(text[at]))
                at++;
            cells[column * rows + row] = (Cell){start, at - start};
            if (is_quoted && text[at++] != '"')
                return false;
            if (column + 1 < width ? text[at] != mark : !ends_line(text[at]))
                return false;
            at += 1 + (text[at] == '\r' && text[at + 1] == '\n');
        }
    return at >= size;
}

INLINE uint64_t hash_of(const char *text, Cell cell)
{
    uint64_t hash = (uint64_t)cell.size;
    for (int32_t at = 0; at < cell.size; at += 8) {
        uint64_t word;
        memcpy(&word, text + cell.start + at, sizeof word);
        if (cell.size - at < 8)
            word &= (UINT64_C(1) << 8 * (cell.size - at)) - 1;
        hash = (hash ^ hash >> 29 ^ word) * UINT64_C(0x9e3779b97f4a7c15);
    }
    return hash >> 32;
}

INLINE bool are_equal(const char *text, Cell one, Cell other)
{
    return one.size == other.size && !memcmp(text + one.start, text + other.start, one.size);
}

/* Numbers the different texts of each column in the order of their first rows, and writes them to `texts`, each with a
 * newline. Returns the bytes written, or 0 if a line has another number of cells or a quote that is not simple.
 *
 * `slots` is room for a hash table. Their number is a power of two, and more than `rows`.
 */
EXPORT int number_cells(const char *text, int32_t size, int mark, int64_t rows, int64_t width, Cell *cells,
                        int32_t *slots, int64_t slot_count, int64_t *codes, int64_t *counts, char *texts)
{
    if (!cut(text, size, (char)mark, rows, width, cells))
        return 0;
    int32_t written = 0;
    for (int64_t column = 0; column < width; column++, cells += rows, codes += rows) {
        memset(slots, -1, slot_count * sizeof *slots);
        counts[column] = 0;
        for (int32_t row = 0; row < rows; row++) {
            Cell cell = cells[row];
            uint64_t place = hash_of(text, cell);
            int32_t first;
            while ((first = slots[place &= slot_count - 1]) >= 0 && !are_equal(text, cells[first], cell))
                place++;
            if (first >= 0) {
                codes[row] = codes[first];
                continue;
            }
            slots[place] = row;
            codes[row] = counts[column]++;
            memcpy(texts + written, text + cell.start, cell.size);
            written += cell.size;
            texts[written++] = '\n';
        }
    }
    return written;
}
