/* Walks and unpacks the records of CNTK's binary format, for binary/words.py. */
#include <string.h>

#include "text.h"

/* Given bounds[0], fills in where each record ends. Returns how many of them lie within the `size` words. */
EXPORT int find_records(const uint32_t *words, int64_t size, int64_t counts, int64_t per_sample, int64_t per_value,
                        int64_t *bounds, int64_t count)
{
    for (int64_t record = 0; record < count; record++) {
        const int64_t start = bounds[record];
        if (start + counts > size)
            return (int)record;
        /* Unsigned, since 2^32 samples of 2^32 words overflow a signed product. */
        const uint64_t rest =
            words[start] * (uint64_t)per_sample + words[start + counts - 1] * (uint64_t)per_value;
        if (rest > (uint64_t)(size - start - counts))
            return (int)record;
        bounds[record + 1] = start + counts + (int64_t)rest;
    }
    return (int)count;
}

/* Copies runs of words end to end. The caller has checked that they lie within `words`. */
EXPORT void copy_runs(const uint32_t *words, const int64_t *starts, const int64_t *lengths, int64_t count,
                      uint32_t *copy)
{
    for (int64_t run = 0; run < count; run++) {
        memcpy(copy, words + starts[run], (size_t)lengths[run] * sizeof *copy);
        copy += lengths[run];
    }
}
