/* Pooling and its reverse. A thread takes one result at a time, and its neighbours the pixel's other channels. */
#include "shared_code.cuh"

#include "windows.h"

struct Pooling {
    Index channels;
    Index option; /* whether values that meet are added, or whether an average counts its padding */
    Window windows[3];
};

/* An element of a minibatch of images. */
struct Element {
    Index channel, x, y, z, frame;

    __device__ Element(Index number, Index channels, Index width, Index height, Index depth)
    {
        Index pixel = number / channels, row = pixel / width, plane = row / height;
        channel = number % channels, x = pixel % width, y = row % height, z = plane % depth, frame = plane / depth;
    }
};

/* `image` starts at the channel. */
__device__ inline void find_maximum(const real *image, Index channels, Index width, Index height, Box cells,
                                    real &maximum, int &position)
{
    real best = volume(cells) ? -infinity() : 0, any_nan = 0;
    Index where = volume(cells) ? cells.x.begin + width * (cells.y.begin + height * cells.z.begin) : (Index)NO_POSITION;
    FOR_BOX(cells) {
        Index cell = x + width * (y + height * z);
        real value = image[cell * channels];
        any_nan = value != value ? value : any_nan;
        if (value > best)
            best = value, where = cell;
    }
    maximum = any_nan != any_nan ? any_nan : best, position = (int)where;
}

/* Calls work(result, image, cells) for each window and channel. `image` starts at the channel. */
template <class Work>
__device__ void for_each_window(Range frames, const Pooling &pooling, const real *images, Work work)
{
    const Window *windows = pooling.windows;
    Index size = pooling.channels * window_count(windows);
    FOR_EACH(result, frames.begin * size, frames.end * size) {
        Element at(result, pooling.channels, windows[0].count, windows[1].count, windows[2].count);
        const real *image = images + at.frame * cell_count(windows) * pooling.channels + at.channel;
        work(result, image, cells_of(windows, at.x, at.y, at.z));
    }
}

extern "C" __global__ void max_pool(const Range *frames, const real *images, real *maxima, int *positions,
                                    Pooling pooling)
{
    Index width = pooling.windows[0].size, height = pooling.windows[1].size;
    for_each_window(*frames, pooling, images, [&](Index result, const real *image, Box cells) {
        find_maximum(image, pooling.channels, width, height, cells, maxima[result], positions[result]);
    });
}

extern "C" __global__ void mean_pool(const Range *frames, const real *images, real *means, Pooling pooling)
{
    Index width = pooling.windows[0].size, height = pooling.windows[1].size;
    for_each_window(*frames, pooling, images, [&](Index result, const real *image, Box cells) {
        real sum = 0;
        FOR_BOX(cells)
            sum += image[(x + width * (y + height * z)) * pooling.channels];
        means[result] = sum / divisor(pooling.windows, cells, pooling.option);
    });
}

/* The windows that a cell is in. */
__device__ inline Span windows_along(const Window &window, Index cell)
{
    Index padded = cell + window.front;
    return clipped(divide_up(larger(padded - window.kernel + 1, 0), window.stride),
                   divide_up(larger(padded + 1, 0), window.stride), window.count);
}

/* Each cell starts as 0, and becomes take(value, cell, source, cells) for each window that it is in, in order.
 * `source` is where the window's value for this channel lies, and `cells` are all that the window covers.
 */
template <class Take>
__device__ void unpool(Range frames, const Pooling &pooling, real *images, Take take)
{
    const Window *windows = pooling.windows;
    Index size = pooling.channels * cell_count(windows);
    FOR_EACH(result, frames.begin * size, frames.end * size) {
        Element at(result, pooling.channels, windows[0].size, windows[1].size, windows[2].size);
        Box around = {windows_along(windows[0], at.x), windows_along(windows[1], at.y),
                      windows_along(windows[2], at.z)};
        Index cell = at.x + windows[0].size * (at.y + windows[1].size * at.z);
        real value = 0;
        FOR_BOX(around) {
            Index place = x + windows[0].count * (y + windows[1].count * (z + windows[2].count * at.frame));
            value = take(value, cell, place * pooling.channels + at.channel, cells_of(windows, x, y, z));
        }
        images[result] = value;
    }
}

extern "C" __global__ void max_unpool(const Range *frames, const real *values, const int *positions, real *images,
                                      Pooling pooling)
{
    unpool(*frames, pooling, images, [&](real value, Index cell, Index source, Box) {
        return positions[source] != cell ? value : pooling.option ? value + values[source] : values[source];
    });
}

extern "C" __global__ void mean_unpool(const Range *frames, const real *values, real *images, Pooling pooling)
{
    unpool(*frames, pooling, images, [&](real value, Index, Index source, Box cells) {
        return value + values[source] / divisor(pooling.windows, cells, pooling.option);
    });
}

/* An image has `pixels`, and `places` that have a position for each channel. */
extern "C" __global__ void pick(const Range *frames, const real *images, const int *positions, real *values,
                                Index channels, Index pixels, Index places)
{
    FOR_EACH(result, frames->begin * places * channels, frames->end * places * channels) {
        Index pixel = result / (places * channels) * pixels + positions[result];
        values[result] = positions[result] == NO_POSITION ? 0 : images[pixel * channels + result % channels];
    }
}

extern "C" __global__ void region_pool(const Range *frames, const real *images, const real *corners,
                                       const double *scale, real *maxima, int *positions, Index channels, Index width,
                                       Index height, Index columns, Index rows, Index regions)
{
    Index size = channels * columns * rows * regions;
    FOR_EACH(result, frames->begin * size, frames->end * size) {
        Element at(result, channels, columns, rows, regions);
        const real *own = corners + 4 * (at.frame * regions + at.z);
        Box cells = {bin_along(own[0], own[2], *scale, at.x, columns, width),
                     bin_along(own[1], own[3], *scale, at.y, rows, height), {0, 1}};
        const real *image = images + at.frame * width * height * channels + at.channel;
        find_maximum(image, channels, width, height, cells, maxima[result], positions[result]);
    }
}

/* Regions overlap anyhow. So a thread owns every `shares`th pixel of a channel, looks through all of that channel's
 * positions, and adds its own in order. `shares` is a power of two.
 */
extern "C" __global__ void region_unpool(const Range *frames, const real *values, const int *positions, real *images,
                                         Index channels, Index pixels, Index places, Index shares)
{
    FOR_EACH(item, frames->begin * shares * channels, frames->end * shares * channels) {
        Index channel = item % channels, share = item / channels % shares, frame = item / channels / shares;
        real *image = images + frame * pixels * channels + channel;
        for (Index pixel = share; pixel < pixels; pixel += shares)
            image[pixel * channels] = 0;
        for (Index place = frame * places; place < (frame + 1) * places; place++) {
            Index source = place * channels + channel, pixel = positions[source];
            if (pixel != NO_POSITION && (pixel & (shares - 1)) == share)
                image[pixel * channels] += values[source];
        }
    }
}
