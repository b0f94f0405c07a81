/* Convolution and its gradients, as plain loops. */
#include <math.h>
#include <string.h>

#include "team.h"

typedef int64_t Index;
#include "../../windows.h"

typedef struct {
    int64_t groups, group_channels, group_maps;
    Window windows[3];
} Convolution;

enum { IMAGE, WEIGHTS, MAPS };

/* Each of the three is the sum of products of the other two. */
ALWAYS_INLINE void convolve(const int wanted, const Call *call, real *image, real *weights, real *maps)
{
    const Convolution c = *(const Convolution *)call->settings;
    const int64_t cells = cell_count(c.windows), places = window_count(c.windows), taps = tap_count(c.windows);
    const int64_t channels = c.groups * c.group_channels, map_count = c.groups * c.group_maps;
    const int64_t sizes[] = {call->frames * cells * channels, taps * c.group_channels * map_count,
                             call->frames * places * map_count};
    memset((real *[]){image, weights, maps}[wanted], 0, sizes[wanted] * sizeof(real));
    for (int64_t place = 0; place < call->frames * places; place++) {
        for (int64_t tap = 0; tap < taps; tap++) {
            int64_t cell = place / places * cells, stride = 1, rest = place, rest_of_tap = tap;
            bool is_inside = true;
            for (const Window *w = c.windows; w < c.windows + 3; stride *= w->size, w++) {
                int64_t at = rest % w->count * w->stride + rest_of_tap % w->kernel * w->dilation - w->front;
                rest /= w->count, rest_of_tap /= w->kernel;
                is_inside &= 0 <= at && at < w->size;
                cell += at * stride;
            }
            for (int64_t map = 0; map < map_count && is_inside; map++) {
                real *x = image + cell * channels + map / c.group_maps * c.group_channels;
                real *w = weights + map * c.group_channels * taps + tap, *y = maps + place * map_count + map;
                for (int64_t channel = 0; channel < c.group_channels; channel++) {
                    if (wanted == MAPS)
                        *y += x[channel] * w[channel * taps];
                    else if (wanted == IMAGE)
                        x[channel] += *y * w[channel * taps];
                    else
                        w[channel * taps] += *y * x[channel];
                }
            }
        }
    }
}

EXPORT void kernel_convolve(const Call *c) { convolve(MAPS, c, c->operand[0], c->operand[1], c->operand[2]); }
EXPORT void kernel_convolve_back(const Call *c) { convolve(IMAGE, c, c->operand[2], c->operand[1], c->operand[0]); }
EXPORT void kernel_correlate(const Call *c) { convolve(WEIGHTS, c, c->operand[0], c->operand[2], c->operand[1]); }
