/* Copies items from random places, for batching/gathering.py. */
#include "text.h"

/* Returns false if there is no such item. The items may overlap. */
EXPORT int gather(const char *items, int64_t item_count, int64_t size, int64_t stride, const int64_t *chosen,
                  int64_t count, char *copies)
{
    enum { LINE = 64, ITEMS_AHEAD = 4, MAX_BYTES_AHEAD = 32 * LINE };
    for (int64_t index = 0; index < count; index++)
        if (chosen[index] < 0 || chosen[index] >= item_count)
            return false;
    for (int64_t index = 0; index < count; index++) {
        for (int64_t at = 0; index + ITEMS_AHEAD < count && at < size && at < MAX_BYTES_AHEAD; at += LINE)
            __builtin_prefetch(items + chosen[index + ITEMS_AHEAD] * stride + at, 0, 2);
        memcpy(copies + index * size, items + chosen[index] * stride, size);
    }
    return true;
}
