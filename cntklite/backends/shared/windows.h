/* Where windows and regions lie on an image, for the C and the CUDA kernels. The includer defines ALWAYS_INLINE and
 * Index. matrix/image_ops.py says what the fields mean.
 */
#ifndef CNTKLITE_WINDOWS_H
#define CNTKLITE_WINDOWS_H

enum { NO_POSITION = -1, FARTHEST_CORNER = 1 << 30 };

typedef struct {
    Index size, kernel, stride, dilation, front, count;
} Window;

typedef struct {
    Index begin, end;
} Span;

/* The pixels within three spans. */
typedef struct {
    Span x, y, z;
} Box;

#define FOR_BOX(box)                                    \
    for (Index z = (box).z.begin; z < (box).z.end; z++)     \
        for (Index y = (box).y.begin; y < (box).y.end; y++) \
            for (Index x = (box).x.begin; x < (box).x.end; x++)

ALWAYS_INLINE Span clipped(Index begin, Index end, Index size)
{
    Span span = {larger(begin, 0), larger(smaller(end, size), larger(begin, 0))};
    return span;
}

ALWAYS_INLINE Index volume(Box box)
{
    return (box.x.end - box.x.begin) * (box.y.end - box.y.begin) * (box.z.end - box.z.begin);
}

ALWAYS_INLINE Index cell_count(const Window *windows) { return windows[0].size * windows[1].size * windows[2].size; }
ALWAYS_INLINE Index window_count(const Window *windows) { return windows[0].count * windows[1].count * windows[2].count; }
ALWAYS_INLINE Index tap_count(const Window *windows) { return windows[0].kernel * windows[1].kernel * windows[2].kernel; }

/* Pooling has no dilation, so a window's cells are adjacent. */
ALWAYS_INLINE Span cells_along(const Window *window, Index number)
{
    Index first = number * window->stride - window->front;
    return clipped(first, first + window->kernel, window->size);
}

ALWAYS_INLINE Box cells_of(const Window *windows, Index x, Index y, Index z)
{
    Box box = {cells_along(&windows[0], x), cells_along(&windows[1], y), cells_along(&windows[2], z)};
    return box;
}

/* What an average divides by. */
ALWAYS_INLINE real divisor(const Window *windows, Box cells, bool counts_padding)
{
    return (real)(counts_padding ? tap_count(windows) : larger(volume(cells), 1));
}

/* Regions are data, so a corner may be anything. */
ALWAYS_INLINE Index corner_cell(real corner, double scale)
{
    double cell = round(corner * scale);
    return cell != cell ? 0 : cell < -FARTHEST_CORNER ? -FARTHEST_CORNER : cell > FARTHEST_CORNER ? FARTHEST_CORNER : (Index)cell;
}

/* The cells of one of `count` bins between two corners, rounded as CNTK rounds them. */
ALWAYS_INLINE Span bin_along(real from, real to, double scale, Index bin, Index count, Index size)
{
    Index first = corner_cell(from, scale);
    real step = (real)larger(corner_cell(to, scale) - first + 1, 1) / (real)count;
    real begin = (real)bin * step, end = (real)(bin + 1) * step;
    return clipped(first + (Index)floor((double)begin), first + (Index)ceil((double)end), size);
}

#endif
