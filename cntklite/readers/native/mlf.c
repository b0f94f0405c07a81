/* The segments of HTK's master label files. Its twin is in htk/mlf.py. */
#include "text.h"

enum { STATE_BYTES = 64, FRAME_TIME = 100000, MAX_TIME_DIGITS = 14 };

INLINE bool separates(char byte) { return byte == ' ' || byte == '\t'; }

/* Reads digits and the blanks after them. Returns -1 for anything else. */
INLINE int64_t read_time(const char **text)
{
    const char *start = *text, *at = start;
    int64_t time = 0;
    for (; *at >= '0' && *at <= '9' && at - start < MAX_TIME_DIGITS; at++)
        time = 10 * time + (*at - '0');
    if (at == start || !separates(*at))
        return -1;
    while (separates(*at))
        at++;
    *text = at;
    return time;
}

/* Reads a state's name, and returns its place among the sorted names, which are padded with zeros, or -1. */
INLINE int64_t read_state(const char **text, const char *names, int64_t count)
{
    char name[STATE_BYTES] = {0};
    const char *at = *text;
    for (int length = 0; length < STATE_BYTES && (unsigned char)*at > ' '; length++)
        name[length] = *at++;
    if (!separates(*at) && *at != '\r' && *at != '\n')
        return -1;
    *text = at;
    for (int64_t low = 0, high = count; low < high;) {
        const int64_t middle = (low + high) / 2;
        const int order = memcmp(name, names + middle * STATE_BYTES, STATE_BYTES);
        if (!order)
            return middle;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return -1;
}

/* Takes the lines of a master label file for as long as they are plain segments that follow on from each other.
   `end` is the utterance's frames so far. Returns the number of lines, and writes the frames and class of each. */
EXPORT int parse_segments(Cursor *cursor, int64_t *end, const char *names, const int32_t *classes,
                          int64_t state_count, int32_t *segments)
{
    int count = 0;
    for (; cursor->position < cursor->size; count++, cursor->line++) {
        const char *at = cursor->text + cursor->position;
        int64_t start = read_time(&at);
        int64_t stop = start < 0 ? -1 : read_time(&at);
        if (stop <= start)
            break;
        if (stop - start >= FRAME_TIME - 1) {
            start = (start + FRAME_TIME / 2) / FRAME_TIME;
            stop = (stop + FRAME_TIME / 2) / FRAME_TIME;
        }
        const int64_t state = read_state(&at, names, state_count);
        if (state < 0 || start != *end || stop > INT32_MAX)
            break;
        segments[2 * count] = (int32_t)(stop - start);
        segments[2 * count + 1] = classes[state];
        while (*at != '\n')
            at++;
        cursor->position = at + 1 - cursor->text;
        *end = stop;
    }
    return count;
}
