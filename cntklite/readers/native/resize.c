/* Scales an image of bytes with OpenCV's fixed-point arithmetic. Its twin is in images/scaling.py. */
#include "text.h"

enum { WEIGHT_BITS = 11, MAX_TAPS = 8 };

/* A source pixel and its weight. Each pixel of the result has `taps` of them along each axis. */
typedef struct {
    int32_t index, weight;
} Tap;

typedef struct {
    int64_t channels, channel_stride, row_stride, column_stride; /* of the source */
    int64_t height, width, taps;                                 /* of the result */
} Resize;

INLINE void scale_row(const Resize size, int taps, int channels, const uint8_t *row, const Tap *columns,
                      int32_t *restrict scaled)
{
    for (int64_t x = 0; x < size.width; x++, columns += taps) {
        int32_t sums[3] = {0};
        for (int tap = 0; tap < taps; tap++) {
            const uint8_t *pixel = row + columns[tap].index * size.column_stride;
            for (int channel = 0; channel < channels; channel++)
                sums[channel] += pixel[channel * size.channel_stride] * columns[tap].weight;
        }
        for (int channel = 0; channel < channels; channel++)
            scaled[channel * size.width + x] = sums[channel];
    }
}

INLINE uint8_t blend(int taps, const int32_t *const *lines, const int32_t *weights, int64_t at)
{
    if (taps == 2) { /* OpenCV drops low bits early here, so that each product has 16-bit factors */
        const int16_t upper = (int16_t)(lines[0][at] >> 4) * (int16_t)weights[0] >> 16;
        const int16_t lower = (int16_t)(lines[1][at] >> 4) * (int16_t)weights[1] >> 16;
        return (uint8_t)((upper + lower + 2) >> 2);
    }
    int64_t sum = 1 << (2 * WEIGHT_BITS - 1);
    for (int tap = 0; tap < taps; tap++)
        sum += (int64_t)lines[tap][at] * weights[tap];
    sum >>= 2 * WEIGHT_BITS;
    return (uint8_t)(sum < 0 ? 0 : sum > 255 ? 255 : sum);
}

INLINE void resize_with(const Resize size, int taps, const uint8_t *source, const Tap *rows, const Tap *columns,
                        int32_t *scratch, uint8_t *restrict result)
{
    int32_t held[MAX_TAPS]; /* the source row in each line of the scratch, since neighbours share most of theirs */
    memset(held, -1, sizeof held);
    for (int64_t y = 0; y < size.height; y++, rows += taps) {
        const int32_t *lines[MAX_TAPS];
        int32_t weights[MAX_TAPS];
        for (int tap = 0; tap < taps; tap++) {
            const int32_t row = rows[tap].index, place = row % taps;
            int32_t *line = scratch + place * size.channels * size.width;
            if (held[place] != row && size.channels == 3)
                scale_row(size, taps, 3, source + row * size.row_stride, columns, line);
            else if (held[place] != row)
                scale_row(size, taps, 1, source + row * size.row_stride, columns, line);
            held[place] = row, lines[tap] = line, weights[tap] = rows[tap].weight;
        }
        for (int64_t channel = 0; channel < size.channels; channel++)
            for (int64_t x = 0; x < size.width; x++)
                result[(channel * size.height + y) * size.width + x] =
                    blend(taps, lines, weights, channel * size.width + x);
    }
}

/* The source has 1 or 3 channels, and the result a plane for each. The scratch has room for `taps` of its rows. */
EXPORT void resize_image(const Resize *size, const uint8_t *source, const Tap *rows, const Tap *columns,
                         int32_t *scratch, uint8_t *result)
{
    switch (size->taps) { /* a constant number of taps lets the loops unroll */
    case 1: resize_with(*size, 1, source, rows, columns, scratch, result); break;
    case 2: resize_with(*size, 2, source, rows, columns, scratch, result); break;
    case 4: resize_with(*size, 4, source, rows, columns, scratch, result); break;
    default: resize_with(*size, MAX_TAPS, source, rows, columns, scratch, result);
    }
}
