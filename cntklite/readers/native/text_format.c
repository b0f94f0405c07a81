/* Lines of CNTK's text format: `[id] |name values |name index:value |# comment`. Its twin is ctf/parser.py. */
#include "runs.h"

enum { NO_ID = -1 };

typedef struct {
    const char *alias;
    int64_t alias_length;
    int64_t dimension, is_sparse;
    int64_t is_padded; /* whether a dense sample with too few numbers is filled with zeros */
    int64_t samples, capacity;
    void *values;
    int64_t *indices;
    int64_t *sample_sizes; /* how many numbers the file gives for each sample */
    int64_t *sample_rows;  /* the row of each sample */
    int64_t entries;       /* of a sparse stream, so far */
} TextStream;

typedef struct {
    int64_t *ids, *offsets, *lines;
} TextRows;

INLINE bool ends_sample(char c) { return c == '|' || c == '\n'; }
INLINE bool ends_value(char c) { return is_blank(c) || ends_sample(c); }

INLINE const char *skip_sample(const char *at)
{
    for (;; at += sizeof(Bytes)) {
        const uint64_t ends = bits_of((load_bytes(at) == '|') | (load_bytes(at) == '\n'));
        if (ends)
            return at + __builtin_ctzll(ends);
    }
}

static const char *parse_sparse(const Cursor *cursor, TextStream *stream, const char *at)
{
    int64_t next = stream->entries;
    for (at = skip_blanks(at); !ends_sample(*at); at = skip_blanks(at), next++) {
        int64_t index;
        if (!(at = parse_index(at, &index)) || index >= stream->dimension || *at++ != ':')
            return NULL;
        stream->indices[next] = index;
        if (is_digit(at[0]) && ends_value(at[1])) /* as in every one-hot sample */
            store(stream->values, next, *at++ - '0', cursor->is_double);
        else if (!(at = parse_number(at, '.', stream->values, next, cursor->is_double)) || !ends_value(*at))
            return NULL;
    }
    stream->sample_sizes[stream->samples] = next - stream->entries;
    stream->entries = next;
    return at;
}

static const char *parse_dense(const Cursor *cursor, TextStream *stream, const char *at)
{
    const int64_t first = stream->samples * stream->dimension, stop = first + stream->dimension;
    int64_t next = first;
    for (at = skip_blanks(at); !ends_sample(*at); at = skip_blanks(at)) {
        if (next == stop)
            return NULL;
        if (!(at = parse_number(at, '.', stream->values, next++, cursor->is_double)) || !ends_value(*at))
            return NULL;
        if (is_blank(*at) && next < stop - 1)
            at = parse_run(cursor, at + 1, *at, '.', stream->values, &next, stop - 1);
    }
    stream->sample_sizes[stream->samples] = next - first;
    if (next < stop && !stream->is_padded)
        return NULL;
    for (; next < stop; next++)
        store(stream->values, next, 0, cursor->is_double);
    return at;
}

INLINE bool has_sample_in_row(const TextStream *stream, int64_t row)
{
    return stream->samples && stream->sample_rows[stream->samples - 1] == row;
}

INLINE bool is_named(const TextStream *stream, const char *name, int64_t length)
{
    if (stream->alias_length != length)
        return false;
    while (length && stream->alias[length - 1] == name[length - 1])
        length--;
    return !length;
}

static const char *parse_line(const Cursor *cursor, TextStream *streams, int64_t count, int64_t *id, bool *has_data)
{
    const char *at = skip_blanks(cursor->text + cursor->position);
    *id = NO_ID;
    if (!ends_sample(*at) && !((at = parse_index(at, id)) && *(at = skip_blanks(at)) == '|'))
        return NULL;
    while (*at == '|') {
        const char *name = ++at;
        if (*name == '#') { /* a comment */
            at = skip_sample(at);
            continue;
        }
        while (!ends_value(*at))
            at++;
        TextStream *stream = streams;
        while (stream < streams + count && !is_named(stream, name, at - name))
            stream++;
        if (stream < streams + count) {
            if (has_sample_in_row(stream, cursor->rows) || stream->samples == stream->capacity)
                return NULL;
            if (!(at = stream->is_sparse ? parse_sparse(cursor, stream, at) : parse_dense(cursor, stream, at)))
                return NULL;
            stream->sample_rows[stream->samples++] = cursor->rows;
        } else if (at == name) {
            return NULL;
        } else {
            at = skip_sample(at); /* a stream that the config does not list */
        }
        *has_data = true;
    }
    return at;
}

static void forget_row(TextStream *stream, int64_t row)
{
    if (has_sample_in_row(stream, row)) {
        stream->samples--;
        stream->entries -= stream->is_sparse ? stream->sample_sizes[stream->samples] : 0;
    }
}

EXPORT void parse_text_format(Cursor *cursor, TextStream *streams, int64_t count, const TextRows *rows)
{
    while (cursor->position < cursor->size) {
        bool has_data = false;
        const char *end = parse_line(cursor, streams, count, &rows->ids[cursor->rows], &has_data);
        if (!end) {
            for (TextStream *stream = streams; stream < streams + count; stream++)
                forget_row(stream, cursor->rows);
            return;
        }
        rows->offsets[cursor->rows] = cursor->position;
        rows->lines[cursor->rows] = cursor->line;
        finish_line(cursor, end, has_data);
    }
}
