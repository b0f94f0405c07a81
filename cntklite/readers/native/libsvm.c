/* Lines of `label [qid:N] index:value ... [# comment]`. Its twin is mxnet/libsvm_block.py. */
#include "numbers.h"

typedef struct {
    int64_t dimension;
    int64_t has_queries; /* whether every row has a qid, or none */
    void *labels;
    int64_t *queries;
    int64_t *row_starts; /* into the indices and values, which have room for an entry for each colon of the text */
    int64_t *indices;
    void *values;
} LibSVMRows;

INLINE bool ends_row(char c) { return c == '\n' || c == '#'; }

/* Where the next word starts, or NULL unless a word ends here. */
INLINE const char *next_word(const char *at) { return at && (is_blank(*at) || ends_row(*at)) ? skip_blanks(at) : NULL; }

INLINE const char *parse_row(const LibSVMRows *rows, int64_t row, const char *at, bool is_double)
{
    if (!(at = next_word(parse_number(at, '.', rows->labels, row, is_double))))
        return NULL;
    if (rows->has_queries && (memcmp(at, "qid:", 4) || !(at = next_word(parse_index(at + 4, &rows->queries[row])))))
        return NULL;
    int64_t entry = rows->row_starts[row];
    for (int64_t index; !ends_row(*at); entry++) {
        if (!(at = parse_index(at, &index)) || index >= rows->dimension || *at != ':')
            return NULL;
        rows->indices[entry] = index;
        if (!(at = next_word(parse_number(at + 1, '.', rows->values, entry, is_double))))
            return NULL;
    }
    rows->row_starts[row + 1] = entry;
    return at;
}

EXPORT void parse_libsvm(Cursor *cursor, const LibSVMRows *shared_rows)
{
    const LibSVMRows rows = *shared_rows; /* a copy, which the compiler knows that no store can change */
    while (cursor->position < cursor->size) {
        const char *at = skip_blanks(cursor->text + cursor->position);
        const bool has_data = !ends_row(*at);
        if (has_data && !(at = parse_row(&rows, cursor->rows, at, cursor->is_double)))
            return;
        finish_line(cursor, at, has_data);
    }
}
