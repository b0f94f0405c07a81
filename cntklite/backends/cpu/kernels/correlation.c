/* The weights' gradient of a 3 x 3 convolution, by the transpose of Winograd's method. cpu/correlation.py plans it.
 *
 * A patch's 6 x 6 cells and the gradient of its 4 x 4 results each become 36 points. At each point, a product sums over
 * the patches. Only those 36 sums are turned into the 9 taps. An item of work is a slab of channels, a slab of maps and
 * a part of the patches. The parts depend only on the sizes, so the number of threads cannot change a result.
 */
#include <string.h>

#include "ahead.h"
#include "patch_lines.h"
#include "squares.h"
#include "team.h"

enum { POINTS = LINE_POINTS * LINE_POINTS, TAPS = LINE_TAPS * LINE_TAPS, MAX_VECTORS = VECTOR_REGISTERS == 32 ? 4 : 3 };

/* The cells, or the gradient of the results. */
typedef struct {
    int64_t width, height, left, top; /* the first patch starts at (left, top), which may be padding */
    int64_t right, bottom;            /* no window reaches these */
    int64_t channels, slab;           /* of a group, and of an item */
    int64_t point_pitch, offset;      /* of a block's points, in a share's room */
} Factor;

typedef struct {
    Factor cells, results;
    int64_t groups, patches_across, patches_down;
    int64_t block;                   /* the patches that are transformed at a time */
    int64_t most_parts, common_size; /* the scratch has each item's taps if there are several parts, and then the rooms */
    int64_t share_size, sums_offset, sums_pitch, lines_offset;
    real *const *scratch;
} Correlation;

typedef struct {
    const Call *call;
    const Correlation *plan;
    int64_t patches, parts, slabs, shares; /* `slabs` counts the pairs */
} Job;

/* Some channels of a factor. */
typedef struct {
    const Factor *factor;
    int64_t first, count; /* within the group */
    const real *data, *end;
    int64_t pitch;
} Slab;

typedef struct {
    Slab cells, results;
    real *weights; /* those of the first channel and map */
} Pair;

static Slab slab_of(const Job *job, const Factor *factor, const real *images, int64_t group, int64_t number)
{
    const int64_t first = number * factor->slab, pitch = job->plan->groups * factor->channels;
    return (Slab){factor, first, smaller(factor->slab, factor->channels - first), images + group * factor->channels + first,
                  images + job->call->frames * factor->height * factor->width * pitch, pitch};
}

static Pair pair_of(const Job *job, int64_t number)
{
    const Factor *cells = &job->plan->cells, *results = &job->plan->results;
    const int64_t across = divide_up(cells->channels, cells->slab), down = divide_up(results->channels, results->slab);
    const int64_t group = number / across / down;
    Pair pair = {slab_of(job, cells, job->call->operand[0], group, number % across),
                 slab_of(job, results, job->call->operand[1], group, number / across % down)};
    const int64_t map = group * results->channels + pair.results.first;
    pair.weights = (real *)job->call->operand[2] + (map * cells->channels + pair.cells.first) * TAPS;
    return pair;
}

/* The transpose of `results_of_sums`, without its constant factors. */
ALWAYS_INLINE PatchLine points_of_results(PatchLine results)
{
    const real inner = INNER_POINT, outer = OUTER_POINT, inner2 = INNER_SQUARED, outer2 = OUTER_SQUARED;
    const vector *r = results.at;
    const vector inner_even = r[0] + inner2 * r[2], inner_odd = r[1] + inner2 * r[3];
    const vector outer_even = r[0] + outer2 * r[2], outer_odd = r[1] + outer2 * r[3];
    return (PatchLine){{r[0], inner_even + inner * inner_odd, inner_even - inner * inner_odd,
                        outer_even + outer * outer_odd, outer_even - outer * outer_odd, r[3]}};
}

/* The transpose of `point_of_taps`, with those factors. Only the first LINE_TAPS of the line are set. */
ALWAYS_INLINE PatchLine taps_of_sums(PatchLine sums)
{
    const double outer = 0.5 / (OUTER_SQUARED - INNER_SQUARED), inner = -outer / INNER_SQUARED;
    const vector *s = sums.at;
    const vector inner_even = s[1] + s[2], inner_odd = s[1] - s[2], outer_even = s[3] + s[4], outer_odd = s[3] - s[4];
    return (PatchLine){{
        s[0] + (real)inner * inner_even + (real)(outer * INNER_SQUARED) * outer_even,
        (real)(inner * INNER_POINT) * inner_odd + (real)(outer * INNER_POINT) * outer_odd,
        s[5] + (real)(inner * INNER_SQUARED) * inner_even + (real)outer * outer_even,
    }};
}

/* Patches that lie side by side. */
typedef struct {
    int64_t frame, row, column, count;
} PatchRun;

/* Transforms down each column of cells that the patches cover, and then along each patch's rows. Neighbours share the
 * first step, whose `lines` are [column][vector][point]. The points are [point][patch][channel].
 */
ALWAYS_INLINE void transform_run(const int side, const Slab *slab, PatchRun run, PatchLine *lines, real *points)
{
    const Factor factor = *slab->factor;
    const int64_t vectors = divide_up(slab->count, LANES), pitch = slab->pitch;
    const int64_t top = factor.top + run.row * LINE_RESULTS, left = factor.left + run.column * LINE_RESULTS;
    const int64_t right = left + (run.count - 1) * LINE_RESULTS + side;
    const real *rows[LINE_POINTS];
    EACH(k, side) {
        const bool is_inside = 0 <= top + k && top + k < factor.bottom;
        rows[k] = is_inside ? slab->data + (run.frame * factor.height + top + k) * factor.width * pitch : NULL;
    }
    /* Lanes past the slab's end do no harm, as long as they can be read. */
    const real *const lowest = slab->data + (run.frame * factor.height + smaller(top + side, factor.height)) * factor.width * pitch;
    const int64_t last_lanes = lowest - pitch + vectors * LANES > slab->end ? slab->count - (vectors - 1) * LANES : LANES;
    PatchLine *line = lines;
    for (int64_t x = left; x < right; x++) {
        for (int64_t v = 0; v < vectors; v++, line++) {
            PatchLine column = {0};
            if (0 <= x && x < factor.right) {
                const int64_t at = x * pitch + v * LANES;
                if (last_lanes < LANES && v == vectors - 1)
                    EACH(k, side) column.at[k] = rows[k] ? load_some(rows[k] + at, last_lanes) : (vector){0};
                else
                    EACH(k, side) column.at[k] = rows[k] ? *(const vector *)(rows[k] + at) : (vector){0};
            }
            column = side == LINE_POINTS ? points_of_cells(column) : points_of_results(column);
            EACH(k, LINE_POINTS) line->at[k] = column.at[k];
        }
    }
    for (int64_t patch = 0; patch < run.count; patch++, points += factor.slab) {
        for (int64_t v = 0; v < vectors; v++) {
            const PatchLine *first = lines + patch * LINE_RESULTS * vectors + v;
            real *to = points + v * LANES;
            NOT_UNROLLED for (int y = 0; y < LINE_POINTS; y++) {
                PatchLine row;
                EACH(k, side) row.at[k] = first[k * vectors].at[y];
                row = side == LINE_POINTS ? points_of_cells(row) : points_of_results(row);
                EACH(k, LINE_POINTS) {
                    *(vector *)to = row.at[k];
                    to += factor.point_pitch;
                }
            }
        }
    }
}

static void transform_block(const Correlation *plan, const Pair *pair, int64_t first, int64_t count, real *room)
{
    enum { LINES = 64 }; /* which stay in the first-level cache */
    const int64_t longest = larger(2, LINES / LINE_RESULTS * LANES / larger(plan->cells.slab, plan->results.slab));
    const int64_t row = first / plan->patches_across;
    PatchRun run = {row / plan->patches_down, row % plan->patches_down, first % plan->patches_across};
    PatchLine *lines = (PatchLine *)(room + plan->lines_offset);
    for (int64_t done = 0; done < count; done += run.count) {
        run.count = smaller(smaller(longest, count - done), plan->patches_across - run.column);
        transform_run(LINE_POINTS, &pair->cells, run, lines, room + plan->cells.offset + done * plan->cells.slab);
        transform_run(LINE_RESULTS, &pair->results, run, lines, room + plan->results.offset + done * plan->results.slab);
        run.column += run.count;
        if (run.column == plan->patches_across) {
            run.column = 0;
            if (++run.row == plan->patches_down)
                run.row = 0, run.frame++;
        }
    }
}

/* Memory that the next block will read, and that a product asks for bit by bit. */
typedef struct {
    const char *next;
    int64_t step;
} Stream;

/* The sums at one point: [channel][map]. */
typedef struct {
    const real *cells, *results;
    real *sums;
    int64_t channels, patches, cell_pitch, map_pitch;
    bool accumulates;
} Product;

/* A slab's pitch is a multiple of each of these, and the rows past its end are never used. */
static inline int rows_for(int vectors) { return (vectors == 1 ? 8 : 4) * (VECTOR_REGISTERS == 32 && vectors < 4 ? 2 : 1); }

ALWAYS_INLINE void multiply_panel(const int vectors, Product product, Stream *stream)
{
    const int rows = rows_for(vectors);
    Stream ahead = *stream;
    for (int64_t top = 0; top < product.channels; top += rows) {
        vector sums[16][MAX_VECTORS], b_row[MAX_VECTORS];
        real *const c = product.sums + top * product.map_pitch;
        EACH(row, rows) EACH(v, vectors) sums[row][v] = (vector){0};
        const real *a = product.cells + top, *b = product.results;
        NOT_UNROLLED for (int64_t left = product.patches; left; left--, a += product.cell_pitch, b += product.map_pitch) {
            fetch_for_later(ahead.next);
            ahead.next += ahead.step;
            EACH(v, vectors) b_row[v] = ((const vector *)b)[v];
            EACH(row, rows) EACH(v, vectors) sums[row][v] += a[row] * b_row[v];
        }
        if (product.accumulates)
            EACH(row, rows) EACH(v, vectors) sums[row][v] += ((vector *)(c + row * product.map_pitch))[v];
        EACH(row, rows) EACH(v, vectors) ((vector *)(c + row * product.map_pitch))[v] = sums[row][v];
    }
    *stream = ahead;
}

/* About what patches `first` to `first + count` add to what has been read, to be asked for in this many steps. */
static Stream stream_of(const Correlation *plan, const Slab *slab, int64_t first, int64_t count, int64_t steps)
{
    const Factor *factor = slab->factor;
    const double patch_size = (double)factor->width * factor->height * slab->pitch / (plan->patches_across * plan->patches_down);
    const int64_t overlap = factor == &plan->cells ? factor->width * slab->pitch : 0;
    const int64_t step = slab->count < slab->pitch ? 0 : divide_up((int64_t)(count * patch_size) * sizeof(real), steps);
    return (Stream){(const char *)(slab->data + (int64_t)(first * patch_size) + overlap), smaller(step, CACHE_LINE)};
}

static void multiply_block(const Correlation *plan, const Pair *pair, int64_t first, int64_t count, bool accumulates, real *room)
{
    const int64_t vectors = divide_up(pair->results.count, LANES), width = divide_up(vectors, divide_up(vectors, MAX_VECTORS));
    const int64_t steps = POINTS / 2 * count * divide_up(vectors, width) * divide_up(pair->cells.count, rows_for((int)width));
    Stream streams[2] = {stream_of(plan, &pair->cells, first + count, count, steps),
                         stream_of(plan, &pair->results, first + count, count, steps)};
    for (int64_t point = 0; point < POINTS; point++) {
        for (int64_t v = 0; v < vectors; v += width) {
            const Product product = {room + plan->cells.offset + point * plan->cells.point_pitch,
                                     room + plan->results.offset + point * plan->results.point_pitch + v * LANES,
                                     room + plan->sums_offset + point * plan->sums_pitch + v * LANES,
                                     pair->cells.count, count, plan->cells.slab, plan->results.slab, accumulates};
            switch (smaller(width, vectors - v)) {
            case 1: multiply_panel(1, product, &streams[point % 2]); break;
            case 2: multiply_panel(2, product, &streams[point % 2]); break;
            case 3: multiply_panel(3, product, &streams[point % 2]); break;
            default: multiply_panel(MAX_VECTORS, product, &streams[point % 2]);
            }
        }
    }
}

/* The taps are [channel][tap][map]. */
static void sums_to_taps(const Correlation *plan, const Pair *pair, const real *sums, real *taps)
{
    const int64_t pitch = plan->results.slab, point_pitch = plan->sums_pitch;
    for (int64_t channel = 0; channel < pair->cells.count; channel++, sums += pitch, taps += TAPS * pitch) {
        for (int64_t map = 0; map < pair->results.count; map += LANES) {
            PatchLine rows[LINE_POINTS], line;
            EACH(y, LINE_POINTS) {
                EACH(x, LINE_POINTS) line.at[x] = *(const vector *)(sums + (y * LINE_POINTS + x) * point_pitch + map);
                rows[y] = taps_of_sums(line);
            }
            EACH(x, LINE_TAPS) {
                EACH(y, LINE_POINTS) line.at[y] = rows[y].at[x];
                line = taps_of_sums(line);
                EACH(y, LINE_TAPS) *(vector *)(taps + (y * LINE_TAPS + x) * pitch + map) = line.at[y];
            }
        }
    }
}

static void store_taps(const Correlation *plan, const Pair *pair, const real *taps, int64_t first, int64_t end)
{
    transpose(taps + first * plan->results.slab, plan->results.slab, end - first, pair->results.count,
              pair->weights + first, plan->cells.channels * TAPS);
}

static int64_t taps_size(const Correlation *plan) { return plan->cells.slab * TAPS * plan->results.slab; }

static void correlate_share(const void *data, int64_t share, int64_t next_share, Workspace *workspace)
{
    const Job *job = data;
    const Correlation *plan = job->plan;
    const int64_t items = job->parts * job->slabs;
    real *room = *plan->scratch + plan->common_size + share * plan->share_size;
    for (int64_t item = items * share / job->shares; item < items * next_share / job->shares; item++) {
        const Pair pair = pair_of(job, item % job->slabs);
        const int64_t part = item / job->slabs;
        const int64_t begin = job->patches * part / job->parts, end = job->patches * (part + 1) / job->parts;
        for (int64_t first = begin; first < end; first += plan->block) {
            const int64_t count = smaller(plan->block, end - first);
            transform_block(plan, &pair, first, count, room);
            multiply_block(plan, &pair, first, count, first > begin, room);
        }
        real *taps = job->parts > 1 ? *plan->scratch + item * taps_size(plan) : room; /* the points are done with */
        sums_to_taps(plan, &pair, room + plan->sums_offset, taps);
        if (job->parts == 1)
            store_taps(plan, &pair, taps, 0, pair.cells.count * TAPS);
    }
}

enum { BUNCH = 16 }; /* channels whose parts are added up together */

static void add_parts(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    const Correlation *plan = job->plan;
    const int64_t bunches = plan->cells.slab / BUNCH, pitch = plan->results.slab;
    for (int64_t item = begin; item < end; item++) {
        const Pair pair = pair_of(job, item / bunches);
        const int64_t top = item % bunches * BUNCH * TAPS, bottom = smaller(top + BUNCH * TAPS, pair.cells.count * TAPS);
        real *restrict taps = *plan->scratch + item / bunches * taps_size(plan);
        for (int64_t part = 1; part < job->parts; part++) {
            const real *restrict others = taps + part * job->slabs * taps_size(plan);
            for (int64_t index = top * pitch; index < bottom * pitch; index++)
                taps[index] += others[index];
        }
        if (top < bottom)
            store_taps(plan, &pair, taps, top, bottom);
    }
}

EXPORT void kernel_correlate_patches(const Call *call)
{
    enum { MIN_PATCHES_OF_A_PART = 128, PRODUCTS_PER_OPERATION = 8 };
    const Correlation *plan = call->settings;
    const Factor *cells = &plan->cells, *results = &plan->results;
    Job job = {call, plan, call->frames * plan->patches_across * plan->patches_down, 1,
               plan->groups * divide_up(cells->channels, cells->slab) * divide_up(results->channels, results->slab)};
    if (!job.patches) {
        memset(call->operand[2], 0, plan->groups * results->channels * cells->channels * TAPS * sizeof(real));
        return;
    }
    while (2 * job.parts <= smaller(plan->most_parts, job.patches / MIN_PATCHES_OF_A_PART))
        job.parts *= 2;
    const int64_t cost = job.slabs * job.patches * POINTS * cells->slab * results->slab / PRODUCTS_PER_OPERATION;
    job.shares = smaller(worthwhile_threads(call, cost), job.parts * job.slabs);
    team_run(call, correlate_share, &job, job.shares, job.shares);
    if (job.parts > 1)
        team_run(call, add_parts, &job, job.slabs * cells->slab / BUNCH,
                 worthwhile_threads(call, job.slabs * taps_size(plan) * job.parts));
}
