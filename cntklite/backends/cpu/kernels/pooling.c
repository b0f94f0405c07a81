/* Pooling and its reverse, on images whose channels are adjacent. */
#include <math.h>
#include <string.h>

#include "squares.h"
#include "team.h"

typedef int64_t Index;
#include "../../shared/windows.h"

typedef int32_t position_vector __attribute__((vector_size(LANES * sizeof(int32_t)), aligned(4), may_alias));

typedef struct {
    int64_t channels;
    int64_t option; /* whether values that meet are added, or whether an average counts its padding */
    Window windows[3];
} Pooling;

/* A first dimension of one cell goes last, so that rows are long. That leaves the numbers of the cells as they are. */
static Pooling pooling_of(const Call *call)
{
    const Pooling given = *(const Pooling *)call->settings;
    const Window *each = given.windows;
    const bool is_flat = each[0].size == 1 && each[0].count == 1;
    return is_flat ? (Pooling){given.channels, given.option, {each[1], each[2], each[0]}} : given;
}

/* `width` and `height` are the image's. The cells are numbered from `origin`, where `image` points. */
ALWAYS_INLINE void find_maxima_by_vectors(const real *image, int64_t origin, int64_t channels, int64_t width,
                                          int64_t height, Box cells, real *maxima, int32_t *positions)
{
    FOR_RUNS(channel, channels, LANES) {
        vector best = (vector){0} - (real)INFINITY;
        mask nans = {0}, where = (mask){0} + (real_bits)(cells.x.begin + width * (cells.y.begin + height * cells.z.begin));
        FOR_BOX(cells) {
            const int64_t cell = x + width * (y + height * z);
            const vector values = *(const vector *)(image + cell * channels + channel);
            const mask wins = (mask)(values > best);
            nans |= (mask)(values != values); /* apart from the maximum, whose every step waits for the last */
            best = (vector)blend(wins, (mask)values, (mask)best);
            where = blend(wins, (mask){0} + (real_bits)cell, where);
        }
        *(vector *)(maxima + channel) = (vector)((mask)best | nans); /* all ones are a NaN */
        *(position_vector *)(positions + channel) = __builtin_convertvector(where, position_vector) + (int32_t)origin;
    }
}

static void find_maxima(const real *image, int64_t channels, int64_t width, int64_t height, Box cells, real *maxima,
                        int32_t *positions)
{
    if (volume(cells) && channels >= LANES) {
        find_maxima_by_vectors(image, 0, channels, width, height, cells, maxima, positions);
        return;
    }
    const int64_t first = volume(cells) ? cells.x.begin + width * (cells.y.begin + height * cells.z.begin) : NO_POSITION;
    for (int64_t channel = 0; channel < channels; channel++) {
        real best = first == NO_POSITION ? 0 : -INFINITY;
        int64_t where = first;
        bool has_nan = false;
        FOR_BOX(cells) {
            const int64_t cell = x + width * (y + height * z);
            const real value = image[cell * channels + channel];
            has_nan |= value != value;
            where = value > best ? cell : where;
            best = value > best ? value : best;
        }
        maxima[channel] = has_nan ? NAN : best, positions[channel] = (int32_t)where;
    }
}

/* A run of square windows that lie within the image. With their side a constant, its loops unroll. */
#define SQUARE_MAXIMA(side)                                                                                          \
    static __attribute__((noinline)) void maxima_of_squares_##side(const real *image, int64_t corner, Window across, \
                                                                   int64_t channels, real *maxima, int32_t *positions) \
    {                                                                                                                \
        for (int64_t done = 0; done < across.count; done++, corner += across.stride)                                 \
            find_maxima_by_vectors(image + corner * channels, corner, channels, across.size, 0,                      \
                                   (Box){{0, side}, {0, side}, {0, 1}}, maxima + done * channels, positions + done * channels); \
    }
SQUARE_MAXIMA(2)
SQUARE_MAXIMA(3)

/* A few cells at a time, so that a large window is read in order, and several sums are under way. */
static void find_means(const real *image, int64_t channels, int64_t width, int64_t height, Box cells, real count,
                       real *restrict means)
{
    enum { RUN = 8 };
    for (int64_t channel = 0; channel < channels; channel++)
        means[channel] = 0;
    for (int64_t z = cells.z.begin; z < cells.z.end; z++) {
        for (int64_t y = cells.y.begin; y < cells.y.end; y++) {
            for (int64_t x = cells.x.begin; x < cells.x.end; x += RUN) {
                const real *first = image + (x + width * (y + height * z)) * channels;
                const int64_t end = smaller(RUN, cells.x.end - x) * channels;
                int64_t channel = 0;
                for (; channel + LANES <= channels; channel += LANES) {
                    vector sum = {0};
                    for (int64_t at = channel; at < end; at += channels)
                        sum += *(const vector *)(first + at);
                    *(vector *)(means + channel) += sum;
                }
                for (; channel < channels; channel++) {
                    real sum = 0;
                    for (int64_t at = channel; at < end; at += channels)
                        sum += first[at];
                    means[channel] += sum;
                }
            }
        }
    }
    for (int64_t channel = 0; channel < channels; channel++)
        means[channel] /= count;
}

/* The items are rows of windows. */
ALWAYS_INLINE void pool_rows(const bool is_max, const Call *call, int64_t begin, int64_t end)
{
    const Pooling pooling = pooling_of(call);
    const Window *windows = pooling.windows;
    const int64_t channels = pooling.channels, width = windows[0].size, height = windows[1].size;
    for (int64_t row = begin; row < end; row++) {
        const int64_t plane = row / windows[1].count, frame = plane / windows[2].count;
        const real *image = (const real *)call->operand[0] + frame * cell_count(windows) * channels;
        real *results = (real *)call->operand[1] + row * windows[0].count * channels;
        int32_t *positions = is_max ? (int32_t *)call->operand[2] + row * windows[0].count * channels : NULL;
        Box cells = cells_of(windows, 0, row % windows[1].count, plane % windows[2].count);
        const int64_t side = cells.z.end - cells.z.begin == 1 ? cells.y.end - cells.y.begin : 0;
        const bool has_squares = is_max && channels >= LANES && (side == 2 || side == 3) && windows[0].kernel == side;
        for (int64_t column = 0; column < windows[0].count; column++) {
            const int64_t start = column * channels;
            cells.x = cells_along(&windows[0], column);
            if (has_squares && cells.x.end - cells.x.begin == side) {
                Window run = windows[0];
                run.count = smaller(run.count - column, (width - cells.x.end) / run.stride + 1);
                (side == 2 ? maxima_of_squares_2 : maxima_of_squares_3)(
                    image, cells.x.begin + width * (cells.y.begin + height * cells.z.begin), run, channels,
                    results + start, positions + start);
                column += run.count - 1;
            } else if (is_max) {
                find_maxima(image, channels, width, height, cells, results + start, positions + start);
            } else {
                find_means(image, channels, width, height, cells, divisor(windows, cells, pooling.option), results + start);
            }
        }
    }
}

static void max_rows(const void *job, int64_t begin, int64_t end, Workspace *workspace) { pool_rows(true, job, begin, end); }
static void mean_rows(const void *job, int64_t begin, int64_t end, Workspace *workspace) { pool_rows(false, job, begin, end); }

static void share_rows(const Call *call, Task task)
{
    const Pooling pooling = pooling_of(call);
    const Window *windows = pooling.windows;
    share_out(call, task, call->frames * windows[1].count * windows[2].count,
              windows[0].count * pooling.channels * smaller(tap_count(windows), cell_count(windows)));
}

EXPORT void kernel_max_pool(const Call *call) { share_rows(call, max_rows); }
EXPORT void kernel_mean_pool(const Call *call) { share_rows(call, mean_rows); }

static void spread_means(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Pooling pooling = pooling_of(call);
    const Window *windows = pooling.windows;
    const int64_t channels = pooling.channels, width = windows[0].size, height = windows[1].size;
    for (int64_t frame = begin; frame < end; frame++) {
        const real *values = (const real *)call->operand[0] + frame * window_count(windows) * channels;
        real *restrict image = (real *)call->operand[1] + frame * cell_count(windows) * channels;
        memset(image, 0, cell_count(windows) * channels * sizeof(real));
        for (int64_t place = 0; place < window_count(windows); place++, values += channels) {
            const int64_t row = place / windows[0].count;
            const Box cells = cells_of(windows, place % windows[0].count, row % windows[1].count, row / windows[1].count);
            const real share = 1 / divisor(windows, cells, pooling.option);
            FOR_BOX(cells)
                for (int64_t channel = 0; channel < channels; channel++)
                    image[(x + width * (y + height * z)) * channels + channel] += values[channel] * share;
        }
    }
}

EXPORT void kernel_mean_unpool(const Call *call)
{
    const Pooling *pooling = call->settings;
    share_out(call, spread_means, call->frames, 2 * cell_count(pooling->windows) * pooling->channels);
}

typedef struct {
    int64_t channels, pixels; /* of an image */
    int64_t places;           /* which have a position for each channel */
} Positions;

typedef struct {
    const Call *call;
    Positions sizes;
    bool adds;
} Scattering;

static void scatter_frames(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Scattering scattering = *(const Scattering *)job;
    const int64_t channels = scattering.sizes.channels, places = scattering.sizes.places;
    const real *values = scattering.call->operand[0];
    const int32_t *positions = scattering.call->operand[1];
    for (int64_t frame = begin; frame < end; frame++) {
        real *restrict image = (real *)scattering.call->operand[2] + frame * scattering.sizes.pixels * channels;
        memset(image, 0, scattering.sizes.pixels * channels * sizeof(real));
        for (int64_t start = frame * places * channels; start < (frame + 1) * places * channels; start += channels) {
            if (positions[start] == NO_POSITION) /* then it is so for all channels */
                continue;
            for (int64_t channel = 0; channel < channels; channel++) {
                real *cell = image + positions[start + channel] * channels + channel;
                *cell = scattering.adds ? *cell + values[start + channel] : values[start + channel];
            }
        }
    }
}

static void scatter(const Call *call, Positions sizes, bool adds)
{
    const int64_t cost = call->frames * sizes.channels * (sizes.pixels + 4 * sizes.places);
    team_run(call, scatter_frames, &(Scattering){call, sizes, adds}, call->frames, worthwhile_threads(call, cost));
}

/* Where windows tile the image, each writes all its cells, and a vector at a time. The items are rows of windows. */
ALWAYS_INLINE void fill_rows(const int64_t kernel, const Call *call, int64_t begin, int64_t end)
{
    const Pooling pooling = pooling_of(call);
    const Window across = pooling.windows[0], down = pooling.windows[1];
    const int64_t channels = pooling.channels;
    for (int64_t row = begin; row < end; row++) {
        real *cells = (real *)call->operand[2] + row * down.kernel * across.size * channels;
        int32_t cell = (int32_t)(row % down.count * down.kernel * across.size);
        for (int64_t y = 0; y < down.kernel; y++) {
            const real *values = (const real *)call->operand[0] + row * across.count * channels;
            const int32_t *positions = (const int32_t *)call->operand[1] + row * across.count * channels;
            for (int64_t column = 0; column < across.count; column++, values += channels, positions += channels) {
                FOR_RUNS(channel, channels, LANES) {
                    const mask where = __builtin_convertvector(*(const position_vector *)(positions + channel) - cell, mask);
                    const mask value = (mask)(*(const vector *)(values + channel));
                    for (int64_t x = 0; x < kernel; x++)
                        *(vector *)(cells + x * channels + channel) = (vector)(value & (mask)(where == (real_bits)x));
                }
                cell += kernel, cells += kernel * channels;
            }
        }
    }
}

static void fill_tiles(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const int64_t kernel = pooling_of(job).windows[0].kernel;
    if (kernel == 2) /* the usual one, as a constant */
        fill_rows(2, job, begin, end);
    else
        fill_rows(kernel, job, begin, end);
}

static bool tiles(Window window)
{
    return !window.front && window.stride == window.kernel && window.count * window.kernel == window.size;
}

EXPORT void kernel_max_unpool(const Call *call)
{
    const Pooling pooling = pooling_of(call);
    const Window *windows = pooling.windows;
    if (tiles(windows[0]) && tiles(windows[1]) && tiles(windows[2]) && windows[2].size == 1 && pooling.channels >= LANES)
        share_out(call, fill_tiles, call->frames * windows[1].count, windows[0].size * windows[1].kernel * pooling.channels);
    else
        scatter(call, (Positions){pooling.channels, cell_count(windows), window_count(windows)}, pooling.option);
}

EXPORT void kernel_region_unpool(const Call *call) { scatter(call, *(const Positions *)call->settings, true); }

static void pick_places(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Positions sizes = *(const Positions *)call->settings;
    for (int64_t place = begin; place < end; place++) {
        const real *image = (const real *)call->operand[0] + place / sizes.places * sizes.pixels * sizes.channels;
        const int32_t *positions = (const int32_t *)call->operand[1] + place * sizes.channels;
        real *results = (real *)call->operand[2] + place * sizes.channels;
        for (int64_t channel = 0; channel < sizes.channels; channel++)
            results[channel] = positions[channel] == NO_POSITION ? 0 : image[positions[channel] * sizes.channels + channel];
    }
}

EXPORT void kernel_pick(const Call *call)
{
    const Positions *sizes = call->settings;
    share_out(call, pick_places, call->frames * sizes->places, 4 * sizes->channels);
}

typedef struct {
    int64_t channels, width, height;
    int64_t columns, rows, regions; /* the bins of a region, and the regions of an image */
} Regions;

static void pool_regions(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Regions sizes = *(const Regions *)call->settings;
    const double scale = *(const double *)call->operand[2];
    for (int64_t region = begin; region < end; region++) {
        const real *corners = (const real *)call->operand[1] + 4 * region;
        const real *image = (const real *)call->operand[0] + region / sizes.regions * sizes.width * sizes.height * sizes.channels;
        for (int64_t row = 0; row < sizes.rows; row++) {
            for (int64_t column = 0; column < sizes.columns; column++) {
                const Box cells = {bin_along(corners[0], corners[2], scale, column, sizes.columns, sizes.width),
                                   bin_along(corners[1], corners[3], scale, row, sizes.rows, sizes.height), {0, 1}};
                const int64_t start = ((region * sizes.rows + row) * sizes.columns + column) * sizes.channels;
                find_maxima(image, sizes.channels, sizes.width, sizes.height, cells, (real *)call->operand[3] + start,
                            (int32_t *)call->operand[4] + start);
            }
        }
    }
}

EXPORT void kernel_region_pool(const Call *call)
{
    const Regions *sizes = call->settings;
    share_out(call, pool_regions, call->frames * sizes->regions, 4 * sizes->columns * sizes->rows * sizes->channels);
}
