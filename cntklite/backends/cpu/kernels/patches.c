/* A 3 x 3 convolution, or its input's gradient, by Winograd's method. cpu/winograd.py writes the plan.
 *
 * A share takes a run of the patches and a run of the columns. It cuts them into blocks and panels, and the channels
 * into chunks. The order of a sum depends only on the chunks, so the number of threads cannot change a result.
 */
#include "patches.h"

#include "map.h"
#include "squares.h"
#include "team.h"

enum { MAX_BLOCK = 64 };

typedef struct {
    int64_t cells, pixels, front; /* of the source, of the target, and of the padding before the cells */
} Side;

/* One way to cut up the work, and the sizes in vectors of the room that it needs. */
typedef struct {
    int64_t block, panel, chunk; /* in patches, in vectors of columns and in channels */
    int64_t cells_size, sums_size;
} Cut;

typedef struct {
    Side across, down;
    int64_t groups, channels, columns; /* the last two are a group's */
    int64_t is_backward;
    int64_t few_patches; /* up to so many, `multiply_taps` does the products */
    Cut few, many;
    int64_t keeps_weights; /* whether a share has room for the points of all weights, or only for one chunk's */
    int64_t share_size;    /* in vectors. The scratch has room for each share, and then for the taps. */
    vector *const *scratch;
    const Prepared *taps; /* [group][vector of columns][channel][tap] */
    const EndingOperands *ending;
    const Map *epilogue; /* for when there is no ending. Its operand 0 is the result, and the others follow the factors. */
} Winograd;

typedef struct {
    const Call *call;
    const Winograd *plan;
    const Cut *cut;
    vector *taps;
    int64_t depth, vectors; /* a group's channels rounded up to whole vectors, and its vectors of columns */
    int64_t patches, patch_parts, column_parts;
} Job;

/* Packs one channel's kernels for a vector of columns. The gradient takes the taps in reverse. */
static void pack_kernels(const Winograd *plan, const real *kernels, int64_t columns, vector *taps)
{
    const int64_t pitch = plan->is_backward ? KERNEL_TAPS : KERNEL_TAPS * plan->channels;
    const int64_t step = plan->is_backward ? -LANES : LANES;
    real *to = (real *)(plan->is_backward ? taps + KERNEL_TAPS - 1 : taps);
    const int64_t in_squares = columns / SIDE * SIDE, square_taps = KERNEL_TAPS / SIDE * SIDE;
    for (int64_t column = 0; column < in_squares; column += SIDE) {
        UNROLLED for (int tap = 0; tap < square_taps; tap += SIDE)
            transpose_square(kernels + column * pitch + tap, pitch, to + tap * step + column, step);
        EACH(k, SIDE) to[square_taps * step + column + k] = kernels[(column + k) * pitch + square_taps];
    }
    for (int64_t column = in_squares; column < LANES; column++)
        EACH(tap, KERNEL_TAPS) to[tap * step + column] = column < columns ? kernels[column * pitch + tap] : 0;
}

static void pack_taps(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    const Winograd *plan = job->plan;
    for (int64_t item = begin; item < end; item++) {
        const int64_t group = item / job->vectors, column = item % job->vectors * LANES;
        const real *weights = (const real *)job->call->operand[1] + group * plan->channels * plan->columns * KERNEL_TAPS;
        for (int64_t place = 0; place < job->depth; place++) {
            const int64_t channel = first_channel(place / LANES, plan->channels) + place % LANES;
            const bool is_repeat = channel < place / LANES * LANES;
            const int64_t kernel = plan->is_backward ? channel * plan->columns + column : column * plan->channels + channel;
            pack_kernels(plan, weights + kernel * KERNEL_TAPS, is_repeat ? 0 : smaller(LANES, plan->columns - column),
                         job->taps + (item * job->depth + place) * KERNEL_TAPS);
        }
    }
}

static int64_t patches_along(Side side) { return divide_up(side.pixels, LINE_RESULTS); }

/* A bit for each cell that is on the image, of the patch that starts at this pixel. */
static uint8_t cells_inside(Side side, int64_t pixel)
{
    const int64_t first = pixel - side.front;
    const int64_t begin = smaller(larger(-first, 0), LINE_POINTS), end = smaller(larger(side.cells - first, 0), LINE_POINTS);
    return ((1 << end) - 1) & ~((1 << begin) - 1);
}

static void list_patches(const Winograd *plan, int64_t first, int64_t count, Patch *patches)
{
    const Side across = plan->across, down = plan->down;
    const int64_t row = first / patches_along(across);
    int64_t x = first % patches_along(across) * LINE_RESULTS, y = row % patches_along(down) * LINE_RESULTS;
    int64_t frame = row / patches_along(down);
    for (Patch *patch = patches; patch < patches + count; patch++) {
        *patch = (Patch){(frame * down.cells + y - down.front) * across.cells + x - across.front,
                         (frame * down.pixels + y) * across.pixels + x,
                         cells_inside(across, x),
                         cells_inside(down, y),
                         smaller(LINE_RESULTS, across.pixels - x),
                         smaller(LINE_RESULTS, down.pixels - y)};
        if ((x += LINE_RESULTS) >= across.pixels)
            x = 0, y += LINE_RESULTS;
        if (y >= down.pixels)
            y = 0, frame++;
    }
}

/* The room has whole bundles. An odd number of vectors apart, the rows fall into different sets of the cache. */
static Points points_in(vector *room, int64_t patches, int64_t vectors)
{
    const int64_t vector_pitch = divide_up(patches, BUNDLE) * BUNDLE * LINE_POINTS;
    return (Points){room, patches, vector_pitch, vectors * vector_pitch + CACHE_LINE / VECTOR_BYTES};
}

/* Lays the results of patches that are side by side in the workspace, and hands each row of them to the epilogue. */
static void finish_by_map(const Job *job, const Patch *patches, Points sums, int64_t column, int64_t columns,
                          Workspace *workspace)
{
    enum { WIDTH = PANEL_VECTORS * LANES, MAX_RUN = TILE_CAPACITY / WIDTH / LINE_RESULTS };
    const Winograd *plan = job->plan;
    const int64_t vectors = divide_up(columns, LANES);
    const Pitches pitches = {vectors * LANES, TILE_CAPACITY + WIDTH};
    void *const *operands = job->call->operand + 1;
    Place places[MAX_PLACES];
    map_begin(plan->epilogue, operands, places, columns, workspace);
    for (const Patch *first = patches, *end = patches + sums.patches; first < end; first += sums.patches) {
        Patch run[MAX_RUN];
        const int64_t room = plan->across.pixels - first->pixel % plan->across.pixels;
        sums.patches = smaller(smaller(MAX_RUN, end - first), divide_up(room, LINE_RESULTS));
        for (int64_t number = 0; number < sums.patches; number++) {
            run[number] = first[number];
            run[number].pixel = number * LINE_RESULTS;
        }
        transform_sums(run, sums, vectors, (Ending){0}, workspace->sums, pitches);
        sums.data += sums.patches * LINE_POINTS;
        for (int64_t y = 0; y < first->height; y++) {
            places[0] = (Place){workspace->sums + y * pitches.row, pitches.pixel, 1};
            map_seek(plan->epilogue, operands, places, 1, (int64_t[]){column, first->pixel + y * plan->across.pixels});
            map_tile(plan->epilogue, places, smaller(room, sums.patches * LINE_RESULTS), columns);
        }
    }
}

/* `first` counts the vectors of columns through all groups. */
static void finish_panel(const Job *job, const Patch *patches, Points sums, int64_t first, int64_t vectors,
                         Workspace *workspace)
{
    const Winograd *plan = job->plan;
    const int64_t in_group = first % job->vectors * LANES, column = first / job->vectors * plan->columns + in_group;
    const int64_t columns = smaller(vectors * LANES, plan->columns - in_group), pitch = plan->groups * plan->columns;
    if (plan->ending->target && columns == vectors * LANES)
        transform_sums(patches, sums, vectors, ending_from(job->call, plan->ending, column, column),
                       (real *)job->call->operand[plan->ending->target] + column, (Pitches){pitch, pitch * plan->across.pixels});
    else
        finish_by_map(job, patches, sums, column, columns, workspace);
}

/* Returns the end of the weights' points, which are at `weights` already unless it `transforms` them. */
static vector *multiply_panel(const Job *job, Points cells, int64_t first, int64_t vectors, vector *weights,
                              bool transforms, Points sums)
{
    for (int64_t channel = 0; channel < job->depth; channel += job->cut->chunk) {
        const int64_t depth = smaller(job->cut->chunk, job->depth - channel);
        const vector *taps = job->taps + (first * job->depth + channel) * KERNEL_TAPS;
        if (job->cut == &job->plan->few) {
            multiply_taps(cells, taps, depth, channel > 0, sums);
        } else {
            if (transforms)
                transform_taps(taps, job->depth * KERNEL_TAPS, vectors, depth, weights);
            multiply_points(cells, weights, vectors, depth, channel > 0, sums);
            if (job->plan->keeps_weights)
                weights += PATCH_POINTS * point_pitch(vectors, depth);
        }
        cells.data += depth / LANES * cells.vector_pitch;
    }
    return weights;
}

/* The length of the first of the fewest equal runs of at most `most`. */
static int64_t equal_run(int64_t total, int64_t most) { return divide_up(total, divide_up(total, most)); }

static void convolve_share(const void *data, int64_t share, int64_t next_share, Workspace *workspace)
{
    const Job *job = data;
    const Winograd *plan = job->plan;
    const Cut *cut = job->cut;
    const int64_t patch_part = share / job->column_parts, column_part = share % job->column_parts;
    const int64_t bundles = divide_up(job->patches, BUNDLE), all_vectors = plan->groups * job->vectors;
    const int64_t begin = bundles * patch_part / job->patch_parts * BUNDLE;
    const int64_t end = smaller(job->patches, bundles * (patch_part + 1) / job->patch_parts * BUNDLE);
    const int64_t left = all_vectors * column_part / job->column_parts;
    const int64_t right = all_vectors * (column_part + 1) / job->column_parts;
    const Pitches pitches = {plan->groups * plan->channels, plan->groups * plan->channels * plan->across.cells};
    vector *const room = *plan->scratch + share * plan->share_size;
    for (int64_t top = begin, count; top < end; top += count) {
        count = smaller(end - top, equal_run(divide_up(end - top, BUNDLE), cut->block / BUNDLE) * BUNDLE);
        Patch patches[MAX_BLOCK];
        list_patches(plan, top, count, patches);
        const Points cells = points_in(room, count, job->depth / LANES);
        vector *weights = room + cut->cells_size + cut->sums_size;
        for (int64_t first = left, vectors; first < right; first += vectors) {
            const int64_t group = first / job->vectors;
            vectors = equal_run(smaller(right, (group + 1) * job->vectors) - first, cut->panel);
            if (first == left || first == group * job->vectors)
                transform_cells(patches, (const real *)job->call->operand[0] + group * plan->channels, pitches,
                                plan->channels, cells);
            const Points sums = points_in(room + cut->cells_size, count, vectors);
            weights = multiply_panel(job, cells, first, vectors, weights, top == begin || !plan->keeps_weights, sums);
            finish_panel(job, patches, sums, first, vectors, workspace);
        }
    }
}

/* Shares of the same patches each transform their cells, and shares of the same columns each read their weights. */
static void choose_parts(Job *job, int64_t threads)
{
    enum { CYCLES_FOR_CELLS = 200 / LANES, CYCLES_FOR_TAPS = 100, CYCLES_FOR_PRODUCTS = PATCH_POINTS / 2 }; /* a channel's */
    const int64_t bundles = divide_up(job->patches, BUNDLE), all_vectors = job->plan->groups * job->vectors;
    int64_t least = INT64_MAX;
    for (int64_t column_parts = 1; column_parts <= smaller(threads, all_vectors); column_parts++) {
        const int64_t patch_parts = smaller(threads / column_parts, bundles);
        const int64_t patches = divide_up(bundles, patch_parts) * BUNDLE, vectors = divide_up(all_vectors, column_parts);
        const int64_t cycles = patches * divide_up(vectors, job->vectors) * CYCLES_FOR_CELLS +
                               vectors * (CYCLES_FOR_TAPS + patches * CYCLES_FOR_PRODUCTS);
        if (cycles < least)
            least = cycles, job->patch_parts = patch_parts, job->column_parts = column_parts;
    }
}

EXPORT void kernel_winograd(const Call *call)
{
    enum { PRODUCTS_PER_OPERATION = 8 };
    const Winograd *plan = call->settings;
    const int64_t patches = call->frames * patches_along(plan->across) * patches_along(plan->down);
    Job job = {call, plan, patches <= plan->few_patches ? &plan->few : &plan->many,
               plan->taps->data ? (vector *)plan->taps->data : *plan->scratch + call->run->threads * plan->share_size,
               divide_up(plan->channels, LANES) * LANES, divide_up(plan->columns, LANES), patches};
    const int64_t kernels = plan->groups * plan->channels * plan->columns;
    if (!plan->taps->is_filled)
        team_run(call, pack_taps, &job, plan->groups * job.vectors, worthwhile_threads(call, 2 * KERNEL_TAPS * kernels));
    if (!patches)
        return;
    choose_parts(&job, worthwhile_threads(call, smaller(patches, 1 << 16) * kernels * PATCH_POINTS / PRODUCTS_PER_OPERATION));
    team_run(call, convolve_share, &job, job.patch_parts * job.column_parts, job.patch_parts * job.column_parts);
}
