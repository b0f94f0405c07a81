/* Picks a build and counts lines, for library.py and text/text_file.py. */
#include "text.h"

EXPORT int supports_avx2(void) { return runs_avx2(); }
EXPORT int supports_avx512(void) { return runs_avx512_vbmi2(); }

EXPORT int64_t count_lines(const char *text, int64_t size)
{
    enum { VECTORS = 4, STRIDE = VECTORS * VECTOR_BYTES };
    int64_t lines = 0, done = 0;
    while (done + STRIDE <= size) {
        Bytes counts = {0};
        for (int step = 0; step < UINT8_MAX / VECTORS && done + STRIDE <= size; step++, done += STRIDE)
            for (int offset = 0; offset < STRIDE; offset += VECTOR_BYTES)
                counts -= (Bytes)(load_bytes(text + done + offset) == '\n'); /* true is -1 */
        for (int index = 0; index < VECTOR_BYTES; index++)
            lines += counts[index];
    }
    for (; done < size; done++)
        lines += text[done] == '\n';
    return lines;
}
