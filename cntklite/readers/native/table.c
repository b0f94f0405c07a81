/* Rows of fields, for UCIFastReader. Its twin is tables/block.py. */
#include "runs.h"

enum { UNUSED = -1, NO_DELIMITER = 256 };

/* A column of labels. Their names lie end to end, ordered by length and then by their bytes. */
typedef struct {
    int64_t column, count;
    const char *names;
    const int64_t *name_starts, *classes;
} Labels;

typedef struct {
    int64_t delimiter, decimal_point;
    int64_t blanks_split;
    int64_t columns;             /* up to the last that is read */
    int64_t min_fields;          /* of a plain row; at least `columns` */
    int64_t max_fields;          /* of a plain row; 0 if what follows the columns is not looked at */
    const int64_t *number_slots; /* for each column, its place in a row of numbers */
    const int64_t *run_lengths;  /* for each column, how many of those straight after it are plain numbers too */
    int64_t numbers_per_row, labels_per_row;
    const Labels *labels; /* in the order of their columns */
    int64_t capacity;
    void *numbers;
    int64_t *classes;
    uint8_t *bytes; /* if given, `numbers` holds only the last row, and a row that bytes cannot hold is not plain */
} Table;

INLINE bool is_padding(const Table *table, char c) { return is_blank(c) && c != table->delimiter; }

INLINE bool ends_field(const Table *table, char c)
{
    return c == '\n' || c == table->delimiter || (table->blanks_split && is_blank(c));
}

/* NULL at two tabs together, which may be an empty cell. */
INLINE const char *skip_padding(const Table *table, const char *at)
{
    for (; is_padding(table, *at); at++)
        if (at[0] == '\t' && at[1] == '\t')
            return NULL;
    return at;
}

/* Sets the end of the field's text, and returns what follows it and its closing quote; NULL if that is missing. */
INLINE const char *scan_text(const Table *table, const char *start, bool is_quoted, const char **end)
{
    const char *at = start;
    while (is_quoted ? *at != '"' && *at != '\n' : !ends_field(table, *at))
        at++;
    for (*end = at; !is_quoted && *end > start && is_blank((*end)[-1]);)
        --*end;
    return !is_quoted ? at : *at == '"' ? at + 1 : NULL;
}

static int64_t find_class(const Labels *labels, const char *name, int64_t length)
{
    for (int64_t low = 0, high = labels->count; low < high;) {
        const int64_t middle = (low + high) / 2, *start = labels->name_starts + middle;
        int64_t order = length - (start[1] - start[0]);
        for (int64_t index = 0; !order && index < length; index++)
            order = (unsigned char)name[index] - (unsigned char)labels->names[start[0] + index];
        if (!order)
            return labels->classes[middle];
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return UNUSED;
}

/* Counts the fields after the one that ends at `*at`, and moves that to the line's end. Returns -1 at a quote. */
INLINE int64_t count_later_fields(const Table *table, const char **at)
{
    int64_t count = 0;
    uint64_t follows_blank = 0;
    for (const char *next = *at;; next += VECTOR_BYTES) {
        const Bytes bytes = load_bytes(next);
        uint64_t starts;
        if (table->blanks_split) {
            const Comparison blanks = (bytes == ' ') | (bytes == '\t') | (bytes == '\r');
            starts = (bits_of(blanks) << 1 | follows_blank) & bits_of(~blanks);
            follows_blank = bits_of(blanks) >> (VECTOR_BYTES - 1);
        } else {
            starts = bits_of(bytes == (unsigned char)table->delimiter);
        }
        const uint64_t stops = bits_of((bytes == '\n') | (bytes == '"'));
        if (stops) {
            const int length = __builtin_ctzll(stops);
            if (next[length] == '"')
                return -1;
            *at = next + length;
            return count + __builtin_popcountll(starts & ((UINT64_C(1) << length) - 1));
        }
        count += __builtin_popcountll(starts);
    }
}

/* Returns where it stopped reading the row, or NULL if the row is not plain. */
static const char *parse_row(const Cursor *cursor, const Table *table, const char *at)
{
    const int64_t row_start = table->bytes ? 0 : cursor->rows * table->numbers_per_row;
    const char decimal_point = (char)table->decimal_point;
    if ((*at == '\t' && table->delimiter != '\t') || !(at = skip_padding(table, at)))
        return NULL;
    for (int64_t column = 0, label = 0;; column++) {
        const bool is_quoted = *at == '"';
        const char *start = at + is_quoted, *end;
        const int64_t slot = column < table->columns ? table->number_slots[column] : UNUSED;
        if (slot != UNUSED) {
            end = parse_number(start, decimal_point, table->numbers, row_start + slot, cursor->is_double);
            at = !end || (is_quoted && *end != '"') ? NULL : end + is_quoted;
        } else {
            at = scan_text(table, start, is_quoted, &end);
        }
        if (!at)
            return NULL;
        for (; label < table->labels_per_row && table->labels[label].column == column; label++) {
            int64_t *class = table->classes + cursor->rows * table->labels_per_row + label;
            if ((*class = find_class(table->labels + label, start, end - start)) == UNUSED)
                return NULL;
        }
        const bool has_all = column + 1 >= table->min_fields;
        if (column + 1 == table->columns && ends_field(table, *at)) {
            if (has_all && (*at == '\n' || !table->max_fields))
                return at;
            const bool has_one_separator = !table->blanks_split || table->delimiter == NO_DELIMITER;
            const int64_t later = has_one_separator ? count_later_fields(table, &at) : -1;
            if (later >= 0) {
                /* A delimiter that only ends the line makes no column. */
                const bool ends_with_delimiter = later == 1 && at[at[-1] == '\r' ? -2 : -1] == table->delimiter;
                const int64_t count = table->columns + later;
                return count >= table->min_fields && (count <= table->max_fields || ends_with_delimiter) ? at : NULL;
            }
        }
        const char *next = skip_padding(table, at);
        if (!next || !(ends_field(table, *at) || ends_field(table, *next)))
            return NULL;
        if (*next == '\n')
            return has_all ? next : NULL;
        if (column + 1 == table->max_fields)
            return NULL;

        const char separator = *next == table->delimiter ? *next : *at;
        if (!(at = *next == table->delimiter ? skip_padding(table, next + 1) : next))
            return NULL;
        if (slot != UNUSED && table->run_lengths[column] > 1) {
            /* The run's last number is left to the loop, since the row may end after it. */
            const int64_t first = row_start + slot + 1, stop = first + table->run_lengths[column] - 1;
            int64_t index = first;
            at = parse_run(cursor, at, separator, decimal_point, table->numbers, &index, stop);
            column += index - first;
            if (index > first && !(at = skip_padding(table, at - (separator != table->delimiter))))
                return NULL;
        }
    }
}

EXPORT void parse_table(Cursor *cursor, const Table *shared_table)
{
    const Table table = *shared_table; /* a copy, which the compiler knows that no store can change */
    const int64_t width = table.numbers_per_row;
    while (cursor->position < cursor->size && cursor->rows < table.capacity) {
        const char *start = cursor->text + cursor->position, *end = skip_blanks(start);
        const bool has_data = *end != '\n';
        if (has_data && !(end = parse_row(cursor, &table, start)))
            return;
        if (has_data && table.bytes &&
            !narrow(table.numbers, width, (int)cursor->is_double, table.bytes + cursor->rows * width))
            return;
        finish_line(cursor, end, has_data);
    }
}
