/* A convolution of a few channels together with the 2 x 2 max pooling that follows it. cpu/pooled.py finds the pair.
 *
 * Such a layer writes much and computes little, so here neither its results nor their gradient ever reach memory.
 * Each channel of a band of the image is staged with its padding, as pairs of a cell and the one below it. The four
 * cells that one tap reads for one pooling window are then adjacent.
 */
#include <math.h>
#include <string.h>
#ifdef __AVX2__
#include <immintrin.h>
#endif

#include "ahead.h"
#include "ending.h"
#include "squares.h"
#include "team.h"

enum { CORNERS = 4, MAXIMA_TILE = VECTOR_REGISTERS == 32 ? 6 : 3, GRADIENT_TILE = VECTOR_REGISTERS == 32 ? 8 : 6 };

typedef struct {
    int64_t cells, kernel, dilation, front; /* of the convolution, whose stride is 1 */
    int64_t results, windows;               /* before and after the pooling */
} PooledSide;

typedef struct {
    PooledSide across, down;
    int64_t channels, maps;
    int64_t band;                   /* the rows of windows that are staged at a time */
    int64_t row_pitch, plane_pitch; /* of the staged pairs, in elements */
    const EndingOperands *ending;
} Pooled;

typedef struct {
    const Call *call;
    const Pooled *plan;
    int64_t bands, terms, vectors, parts;
} Job;

typedef struct {
    int64_t top, count; /* its first row of windows, and its windows */
    int64_t first;      /* its first window, counted through all frames */
} Band;

/* The last vector may overlap the one before it. */
static int64_t first_map(const Pooled *plan, int64_t number) { return smaller(number * LANES, plan->maps - LANES); }

ALWAYS_INLINE void stage_row(const real *upper, const real *lower, const int64_t stride, int64_t count, real *restrict pairs)
{
    for (int64_t x = 0; x < count; x++)
        pairs[2 * x] = upper[x * stride], pairs[2 * x + 1] = lower[x * stride];
}

/* The padding at the sides is never written, so it stays as `begin_staging` cleared it. So does a row of zeros. */
static Band stage_band(const Job *job, int64_t number, real *staged)
{
    const Pooled *plan = job->plan;
    const PooledSide across = plan->across, down = plan->down;
    const int64_t frame = number / job->bands, top = number % job->bands * plan->band, channels = plan->channels;
    const int64_t rows = smaller(plan->band, down.windows - top), pitch = across.cells * channels;
    const int64_t left = larger(0, -across.front), count = smaller(across.cells, plan->row_pitch / 2 - across.front) - left;
    const real *image = (const real *)job->call->operand[0] + frame * down.cells * pitch + left * channels;
    const real *zeros = staged + channels * plan->plane_pitch;
    for (int64_t row = 0; row < 2 * rows - 1 + (down.kernel - 1) * down.dilation; row++) {
        const int64_t y = 2 * top - down.front + row;
        const real *upper = 0 <= y && y < down.cells ? image + y * pitch : zeros;
        const real *lower = 0 <= y + 1 && y + 1 < down.cells ? image + (y + 1) * pitch : zeros;
        real *pairs = staged + row * plan->row_pitch + 2 * (left + across.front);
        for (int64_t at = 0; at < pitch; at += LINE)
            fetch_for_later(image + (y + (job->bands > 1 ? 2 * plan->band : down.cells)) * pitch + at);
        if (channels == 1)
            stage_row(upper, lower, 1, count, pairs);
        else
            for (int64_t channel = 0; channel < channels; channel++)
                stage_row(upper + channel, lower + channel, channels, count, pairs + channel * plan->plane_pitch);
    }
    return (Band){top, rows * across.windows, (frame * down.windows + top) * across.windows};
}

static real *begin_staging(const Pooled *plan, Workspace *workspace)
{
    return memset(workspace->packed_strips, 0, plan->channels * (plan->plane_pitch + plan->row_pitch) * sizeof(real));
}

/* Walks a band's windows, and stays on the last one. */
typedef struct {
    const real *pairs;
    int64_t number, column; /* within the band, and within its row */
    int32_t corner;         /* the position of its first result */
} Cursor;

static Cursor first_window(const Pooled *plan, Band band, const real *staged)
{
    return (Cursor){staged, 0, 0, (int32_t)(2 * band.top * plan->across.results)};
}

ALWAYS_INLINE void advance(const Pooled *plan, Band band, Cursor *cursor)
{
    if (cursor->number == band.count - 1)
        return;
    cursor->number++, cursor->pairs += CORNERS, cursor->corner += 2;
    if (++cursor->column == plan->across.windows) {
        cursor->pairs += 2 * plan->row_pitch - CORNERS * cursor->column;
        cursor->corner += (int32_t)(2 * (plan->across.results - cursor->column));
        cursor->column = 0;
    }
}

/* Adds the products of one column of cells: for the windows' left results, for their right ones, or for both. */
ALWAYS_INLINE void add_column(const bool has_left, const bool has_right, const real *const *pairs, int64_t offset,
                              vector left, vector right, vector sums[MAXIMA_TILE][CORNERS])
{
    EACH(window, MAXIMA_TILE) EACH(y, 2) {
        const real cell = pairs[window][offset + y];
        if (has_left)
            sums[window][2 * y] += cell * left;
        if (has_right)
            sums[window][2 * y + 1] += cell * right;
    }
}

/* As max pooling defines them: the first maximum wins, and a NaN makes the maximum NaN but leaves the position. */
ALWAYS_INLINE void store_maxima(const vector *results, int32_t corner, int32_t width, real *restrict maxima,
                                int32_t *restrict positions)
{
    const real *values = (const real *)results;
#pragma omp simd
    for (int lane = 0; lane < LANES; lane++) {
        const real a = values[lane], b = values[LANES + lane], c = values[2 * LANES + lane], d = values[3 * LANES + lane];
        real best = a > -INFINITY ? a : -INFINITY;
        int32_t where = b > best ? 1 : 0;
        best = b > best ? b : best;
        where = c > best ? width : where;
        best = c > best ? c : best;
        where = d > best ? width + 1 : where;
        best = d > best ? d : best;
        maxima[lane] = isunordered(a, b) | isunordered(c, d) ? NAN : best;
        positions[lane] = corner + where;
    }
}

static void find_band_maxima(const Job *job, Band band, const real *staged, const vector *weights, int64_t map)
{
    const Pooled plan = *job->plan;
    Ending ending = ending_from(job->call, plan.ending, map, 0);
    ending.addend = ending.gate = NULL; /* as they are already, but now the compiler knows */
    real *const maxima = (real *)job->call->operand[plan.ending->target] + band.first * plan.maps + map;
    int32_t *const positions = (int32_t *)job->call->operand[plan.ending->target + 1] + band.first * plan.maps + map;
    Cursor cursor = first_window(&plan, band, staged);
    for (int64_t first = 0; first < band.count; first += MAXIMA_TILE) {
        const real *pairs[MAXIMA_TILE];
        int32_t corners[MAXIMA_TILE];
        vector sums[MAXIMA_TILE][CORNERS], results[MAXIMA_TILE][CORNERS];
        EACH(window, MAXIMA_TILE) {
            pairs[window] = cursor.pairs, corners[window] = cursor.corner;
            fetch_for_later(maxima + (first + window + 4 * MAXIMA_TILE) * plan.maps);
            fetch_for_later(positions + (first + window + 4 * MAXIMA_TILE) * plan.maps);
            advance(&plan, band, &cursor);
            EACH(k, CORNERS) sums[window][k] = (vector){0};
        }
        const vector *weight = weights;
        for (int64_t channel = 0; channel < plan.channels; channel++) {
            NOT_UNROLLED for (int64_t y = 0; y < plan.down.kernel; y++, weight++) {
                int64_t offset = channel * plan.plane_pitch + y * plan.down.dilation * plan.row_pitch;
                add_column(true, false, pairs, offset, *weight, *weight, sums);
                NOT_UNROLLED for (int64_t x = 1; x < plan.across.kernel; x++, weight++)
                    add_column(true, true, pairs, offset += 2, weight[1], weight[0], sums);
                add_column(false, true, pairs, offset + 2, *weight, *weight, sums);
            }
        }
        EACH(window, MAXIMA_TILE) {
            end_sums(&ending, CORNERS, sums[window], 0, (const int64_t[CORNERS]){0});
            EACH(k, CORNERS) results[window][k] = sums[window][k];
        }
        for (int64_t window = 0; window < smaller(MAXIMA_TILE, band.count - first); window++)
            store_maxima(results[window], corners[window], (int32_t)plan.across.results,
                         maxima + (first + window) * plan.maps, positions + (first + window) * plan.maps);
    }
}

static void find_maxima(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    real *const staged = begin_staging(job->plan, workspace), *const packed = workspace->packed_panels;
    for (int64_t v = 0; v < job->vectors; v++)
        transpose((const real *)job->call->operand[1] + first_map(job->plan, v) * job->terms, job->terms, LANES, job->terms,
                  packed + v * job->terms * LANES, LANES);
    for (int64_t number = begin; number < end; number++) {
        const Band band = stage_band(job, number, staged);
        for (int64_t v = 0; v < job->vectors; v++)
            find_band_maxima(job, band, staged, (const vector *)packed + v * job->terms, first_map(job->plan, v));
    }
}

static Job job_of(const Call *call)
{
    const Pooled *plan = call->settings;
    return (Job){call, plan, divide_up(plan->down.windows, plan->band),
                 plan->across.kernel * plan->down.kernel * plan->channels, divide_up(plan->maps, LANES), 1};
}

static int64_t threads_for(const Job *job)
{
    const int64_t windows = job->call->frames * job->plan->across.windows * job->plan->down.windows;
    return worthwhile_threads(job->call, windows * job->terms * job->plan->maps / 2);
}

EXPORT void kernel_convolve_and_pool(const Call *call)
{
    const Job job = job_of(call);
    team_run(call, find_maxima, &job, call->frames * job.bands, threads_for(&job));
}

/* Each lane gets the one of four adjacent cells that it asks for. Compilers do not find these instructions. */
ALWAYS_INLINE vector chosen(const real *cells, mask choices)
{
#if VECTOR_BYTES == 64 && defined(__AVX512F__) && defined(DOUBLE_PRECISION)
    return _mm512_permutexvar_pd((__m512i)choices, _mm512_castpd256_pd512(_mm256_loadu_pd(cells)));
#elif VECTOR_BYTES == 64 && defined(__AVX512F__)
    return _mm512_permutevar_ps(_mm512_broadcast_f32x4(_mm_loadu_ps(cells)), (__m512i)choices);
#elif VECTOR_BYTES == 32 && defined(__AVX2__) && !defined(DOUBLE_PRECISION)
    return _mm256_permutevar_ps(_mm256_broadcast_ps((const __m128 *)cells), (__m256i)choices);
#else
    vector some;
    EACH(lane, LANES) some[lane] = cells[choices[lane]];
    return some;
#endif
}

/* Only a window's maximum has a gradient, so one choice and one product take the place of four products. */
static void add_band_gradient(const Job *job, Band band, const real *staged, vector *sums, int64_t map)
{
    typedef int32_t positions_vector __attribute__((vector_size(LANES * sizeof(int32_t)), aligned(4), may_alias));
    const Pooled plan = *job->plan;
    const real *const values = (const real *)job->call->operand[1] + band.first * plan.maps + map;
    const int32_t *const positions = (const int32_t *)job->call->operand[2] + band.first * plan.maps + map;
    const int32_t width = (int32_t)plan.across.results;
    Cursor cursor = first_window(&plan, band, staged);
    for (int64_t first = 0; first < band.count; first += GRADIENT_TILE) {
        const real *pairs[GRADIENT_TILE];
        vector gradients[GRADIENT_TILE];
        mask choices[GRADIENT_TILE];
        EACH(window, GRADIENT_TILE) {
            const int64_t at = cursor.number * plan.maps;
            const positions_vector distance = *(const positions_vector *)(positions + at) - cursor.corner;
            const positions_vector is_below = distance >= width; /* -1 if so */
            choices[window] = __builtin_convertvector(2 * (distance - (is_below & width)) - is_below, mask);
            gradients[window] = first + window < band.count ? *(const vector *)(values + at) : (vector){0};
            pairs[window] = cursor.pairs;
            fetch_for_later(values + at + 4 * GRADIENT_TILE * plan.maps);
            fetch_for_later(positions + at + 4 * GRADIENT_TILE * plan.maps);
            advance(&plan, band, &cursor);
        }
        vector *sum = sums;
        for (int64_t channel = 0; channel < plan.channels; channel++) {
            for (int64_t y = 0; y < plan.down.kernel; y++) {
                const int64_t row = channel * plan.plane_pitch + y * plan.down.dilation * plan.row_pitch;
                NOT_UNROLLED for (int64_t offset = row; offset < row + 2 * plan.across.kernel; offset += 2, sum++) {
                    vector total = chosen(pairs[0] + offset, choices[0]) * gradients[0] + *sum;
                    EACH(window, GRADIENT_TILE - 1)
                        total += chosen(pairs[window + 1] + offset, choices[window + 1]) * gradients[window + 1];
                    *sum = total;
                }
            }
        }
    }
}

/* A part is a run of bands that has sums of its own: [vector][term]. Each band's are first added up apart, which keeps
 * the rounding errors small.
 */
static void add_up_parts(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    const int64_t items = job->call->frames * job->bands, size = job->vectors * job->terms;
    real *const staged = begin_staging(job->plan, workspace);
    vector *const band_sums = (vector *)workspace->sums;
    for (int64_t part = begin; part < end; part++) {
        vector *const sums = memset((vector *)job->call->workspace->halves + part * size, 0, size * sizeof(vector));
        for (int64_t number = items * part / job->parts; number < items * (part + 1) / job->parts; number++) {
            const Band band = stage_band(job, number, staged);
            memset(band_sums, 0, size * sizeof(vector));
            for (int64_t v = 0; v < job->vectors; v++)
                add_band_gradient(job, band, staged, band_sums + v * job->terms, first_map(job->plan, v));
            for (int64_t index = 0; index < size; index++)
                sums[index] += band_sums[index];
        }
    }
}

EXPORT void kernel_unpool_and_correlate(const Call *call)
{
    enum { MAX_PARTS = 16 };
    Job job = job_of(call);
    vector *const sums = (vector *)call->workspace->halves;
    const int64_t size = job.vectors * job.terms, room = sizeof call->workspace->halves / (size * sizeof(vector));
    while (2 * job.parts <= smaller(smaller(MAX_PARTS, room), call->frames * job.bands))
        job.parts *= 2;
    team_run(call, add_up_parts, &job, job.parts, threads_for(&job));
    for (int64_t part = 1; part < job.parts; part++)
        for (int64_t index = 0; index < size; index++)
            sums[index] += sums[part * size + index];
    for (int64_t v = 0; v < job.vectors; v++)
        transpose((const real *)(sums + v * job.terms), LANES, job.terms, LANES,
                  (real *)call->operand[3] + first_map(job.plan, v) * job.terms, job.terms);
}
