/* Counts lines, for text.py. */
#include "text.h"

EXPORT int64_t count_lines(const char *text, int64_t size)
{
    enum { STEP = 240 }; /* whole vectors, and few enough that a byte holds their count, so that the loop vectorises */
    int64_t lines = 0, done = 0;
    for (; done + STEP <= size; done += STEP) {
        unsigned char count = 0;
        for (int index = 0; index < STEP; index++)
            count += text[done + index] == '\n';
        lines += count;
    }
    for (; done < size; done++)
        lines += text[done] == '\n';
    return lines;
}
