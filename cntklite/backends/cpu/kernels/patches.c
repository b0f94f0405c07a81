/* A 3 x 3 convolution, or its input's gradient, by Winograd's method. cpu/winograd.py writes the plan.
 *
 * A share takes a run of the patches and a run of the columns. It cuts them into blocks and panels, and the channels
 * into chunks. The order of a sum depends only on the chunks, so the number of threads cannot change a result.
 */
#include <string.h>

#include "map.h"
#include "patch_fetching.h"
#include "squares.h"
#include "team.h"

enum { MAX_BLOCK = 64 };

typedef struct {
    int64_t cells, pixels, front; /* of the source, of the target, and of the padding before the cells */
} Side;

typedef struct {
    Side across, down;
    int64_t groups, channels, columns; /* the last two are a group's */
    int64_t is_backward;
    int64_t block, panel, chunk; /* in patches, in vectors of columns and in channels */
    int64_t keeps_weights; /* whether a share has room for the points of all weights, or only for one chunk's */
    int64_t cells_size, sums_size, share_size; /* in vectors, of the first two parts of that room and of all of it */
    vector *const *scratch;                    /* room for each share, and then for the taps */
    const Prepared *taps; /* [group][vector of columns][channel][tap] */
    const EndingOperands *ending;
    const Map *epilogue; /* for when there is no ending. Its operand 0 is the result, and the others follow the factors. */
} Winograd;

typedef struct {
    const Call *call;
    const Winograd *plan;
    vector *taps;
    int64_t depth, vectors; /* a group's channels rounded up to whole vectors, and its vectors of columns */
    int64_t patches, patch_parts, column_parts;
} Job;

/* Packs the kernels of a vector of channels and a vector of columns. The gradient takes the taps in reverse. */
static void pack_square(const Winograd *plan, const real *weights, int64_t channel, int64_t column, vector *taps)
{
    const int64_t columns = smaller(LANES, plan->columns - column), pitch = plan->channels * KERNEL_TAPS;
    if (columns < LANES)
        memset(taps, 0, LANES * KERNEL_TAPS * sizeof(vector));
    if (!plan->is_backward) {
        transpose(weights + column * pitch + channel * KERNEL_TAPS, pitch, columns, LANES * KERNEL_TAPS, (real *)taps, LANES);
        return;
    }
    for (int64_t lane = 0; lane < LANES; lane++)
        transpose(weights + ((channel + lane) * plan->columns + column) * KERNEL_TAPS, KERNEL_TAPS, columns, KERNEL_TAPS,
                  (real *)(taps + (lane + 1) * KERNEL_TAPS - 1), -LANES);
}

static void pack_taps(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    const Winograd *plan = job->plan;
    for (int64_t item = begin; item < end; item++) {
        const int64_t group = item / job->vectors, column = item % job->vectors * LANES;
        const real *weights = (const real *)job->call->operand[1] + group * plan->channels * plan->columns * KERNEL_TAPS;
        for (int64_t place = 0; place < job->depth; place += LANES) {
            const int64_t channel = first_channel(place / LANES, plan->channels), repeats = place - channel;
            vector *taps = job->taps + (item * job->depth + place) * KERNEL_TAPS;
            pack_square(plan, weights, channel, column, taps);
            memset(taps, 0, repeats * KERNEL_TAPS * sizeof(vector));
        }
    }
}

static int64_t patches_along(Side side) { return divide_up(side.pixels, LINE_RESULTS); }

/* A bit for each cell that is on the image, of the patch that starts at this pixel. Cells that no window reaches count
 * as padding, or their rounding errors and NaNs would get into the results.
 */
static uint8_t cells_inside(Side side, int64_t pixel)
{
    const int64_t first = pixel - side.front, reached = smaller(side.cells, side.pixels - side.front + LINE_TAPS - 1);
    const int64_t begin = smaller(larger(-first, 0), LINE_POINTS), end = smaller(larger(reached - first, 0), LINE_POINTS);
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

/* Some vectors of one group's columns, for a block of patches. */
typedef struct {
    const Patch *patches;
    Points cells, sums;
    int64_t first, vectors;  /* counted through all groups */
    int64_t column, columns; /* likewise */
    real *target;            /* at that column, or NULL if the results need the epilogue */
} Panel;

static Panel panel_of(const Job *job, const Patch *patches, Points cells, int64_t first, int64_t vectors)
{
    const Winograd *plan = job->plan;
    const int64_t in_group = first % job->vectors * LANES, column = first / job->vectors * plan->columns + in_group;
    const int64_t columns = smaller(vectors * LANES, plan->columns - in_group);
    const bool is_direct = plan->ending->target && plan->columns % LANES == 0;
    return (Panel){patches, cells, points_in(cells.data + plan->cells_size, cells.patches, vectors), first, vectors, column,
                   columns, is_direct ? (real *)job->call->operand[plan->ending->target] + column : NULL};
}

/* Lays the results of patches that are side by side in the workspace, and hands each row of them to the epilogue. */
static void finish_by_map(const Job *job, const Panel *panel, Workspace *workspace)
{
    enum { WIDTH = PANEL_VECTORS * LANES, MAX_RUN = TILE_CAPACITY / WIDTH / LINE_RESULTS };
    const Winograd *plan = job->plan;
    const Pitches pitches = {panel->vectors * LANES, TILE_CAPACITY + WIDTH};
    void *const *operands = job->call->operand + 1;
    Points sums = panel->sums;
    Place places[MAX_PLACES];
    map_begin(plan->epilogue, operands, places, panel->columns, workspace);
    for (const Patch *first = panel->patches, *end = first + sums.patches; first < end; first += sums.patches) {
        Patch run[MAX_RUN];
        const int64_t rest_of_row = plan->across.pixels - first->pixel % plan->across.pixels;
        sums.patches = smaller(smaller(MAX_RUN, end - first), divide_up(rest_of_row, LINE_RESULTS));
        for (int64_t number = 0; number < sums.patches; number++) {
            run[number] = first[number];
            run[number].pixel = number * LINE_RESULTS;
        }
        transform_sums(run, sums, panel->vectors, (Ending){0}, workspace->sums, pitches);
        sums.data += sums.patches * LINE_POINTS;
        for (int64_t y = 0; y < first->height; y++) {
            places[0] = (Place){workspace->sums + y * pitches.row, pitches.pixel, 1};
            map_seek(plan->epilogue, operands, places, 1, (int64_t[]){panel->column, first->pixel + y * plan->across.pixels});
            map_tile(plan->epilogue, places, smaller(rest_of_row, sums.patches * LINE_RESULTS), panel->columns);
        }
    }
}

/* Where a panel finds its weights. */
typedef enum { FROM_TAPS, FROM_NEW_POINTS, FROM_KEPT_POINTS } Way;

/* Returns where the next panel's points of weights belong. */
static vector *convolve_panel(const Job *job, const Panel *panel, Way way, vector *weights, Workspace *workspace)
{
    const Winograd *plan = job->plan;
    const Ending ending = ending_from(job->call, plan->ending, panel->column, panel->column);
    const Pitches pitches = {plan->groups * plan->columns, plan->groups * plan->columns * plan->across.pixels};
    const int64_t taps_pitch = job->depth * KERNEL_TAPS;
    Fetching fetching = {panel->target, ending.addend, ending.gate, pitches, panel->columns, panel->patches};
    Chunk chunk = {panel->cells, panel->sums, .vectors = panel->vectors, .fetching = &fetching};
    for (int64_t channel = 0; channel < job->depth; channel += chunk.depth, chunk.accumulates = true) {
        const vector *taps = job->taps + panel->first * taps_pitch + channel * KERNEL_TAPS;
        chunk.depth = smaller(plan->chunk, job->depth - channel);
        if (panel->target && channel + chunk.depth == job->depth)
            fetching.rows = panel->cells.patches * LINE_RESULTS;
        if (way == FROM_NEW_POINTS)
            transform_taps(taps, taps_pitch, panel->vectors, chunk.depth, weights);
        if (way == FROM_TAPS)
            multiply_taps(&chunk, taps);
        else
            multiply_points(&chunk, weights);
        if (plan->keeps_weights)
            weights += PATCH_POINTS * point_pitch(panel->vectors, chunk.depth);
        chunk.cells.data += chunk.depth / LANES * chunk.cells.vector_pitch;
    }
    if (panel->target)
        transform_sums(panel->patches, panel->sums, panel->vectors, ending, panel->target, pitches);
    else
        finish_by_map(job, panel, workspace);
    return weights;
}

/* The length of the first of the fewest equal runs of at most `most`. */
static int64_t equal_run(int64_t total, int64_t most) { return divide_up(total, divide_up(total, most)); }

/* The workspace is better where it suffices, as the layers before have left it in this core's cache and in no other. */
static vector *room_of(const Winograd *plan, int64_t share, Workspace *workspace)
{
    const bool fits = plan->share_size * VECTOR_BYTES <= (int64_t)sizeof workspace->halves;
    return fits ? (vector *)workspace->halves : *plan->scratch + share * plan->share_size;
}

static void convolve_share(const void *data, int64_t share, int64_t next_share, Workspace *workspace)
{
    const Job *job = data;
    const Winograd *plan = job->plan;
    const int64_t patch_part = share / job->column_parts, column_part = share % job->column_parts;
    const int64_t begin = job->patches * patch_part / job->patch_parts;
    const int64_t end = job->patches * (patch_part + 1) / job->patch_parts;
    const int64_t left = plan->groups * job->vectors * column_part / job->column_parts;
    const int64_t right = plan->groups * job->vectors * (column_part + 1) / job->column_parts;
    const Pitches pitches = {plan->groups * plan->channels, plan->groups * plan->channels * plan->across.cells};
    vector *const room = room_of(plan, share, workspace);
    Way way = end - begin <= FEW_PATCHES ? FROM_TAPS : FROM_NEW_POINTS;
    for (int64_t top = begin, count; top < end; top += count) {
        count = smaller(end - top, equal_run(divide_up(end - top, BUNDLE), plan->block / BUNDLE) * BUNDLE);
        Patch patches[MAX_BLOCK];
        list_patches(plan, top, count, patches);
        const Points cells = points_in(room, count, job->depth / LANES);
        vector *weights = room + plan->cells_size + plan->sums_size;
        for (int64_t first = left, vectors; first < right; first += vectors) {
            const int64_t group = first / job->vectors;
            vectors = way == FROM_TAPS ? 1 : equal_run(smaller(right, (group + 1) * job->vectors) - first, plan->panel);
            if (first == left || first == group * job->vectors)
                transform_cells(patches, (const real *)job->call->operand[0] + group * plan->channels, pitches,
                                plan->channels, cells);
            const Panel panel = panel_of(job, patches, cells, first, vectors);
            weights = convolve_panel(job, &panel, way, weights, workspace);
        }
        if (way == FROM_NEW_POINTS && plan->keeps_weights)
            way = FROM_KEPT_POINTS;
    }
}

/* Shares of the same columns each transform the same weights. Shares of the same patches each transform the same cells,
 * most of which another core has written.
 */
static void choose_parts(Job *job, int64_t threads)
{
    enum { CYCLES_FOR_CELLS = 200 / LANES, CYCLES_FOR_TAPS = 100, CYCLES_FOR_PRODUCTS = PATCH_POINTS / 2 }; /* a channel's */
    const int64_t all_vectors = job->plan->groups * job->vectors;
    int64_t least = INT64_MAX;
    for (int64_t column_parts = 1; column_parts <= smaller(threads, all_vectors); column_parts++) {
        const int64_t patch_parts = smaller(threads / column_parts, job->patches);
        const int64_t vectors = divide_up(all_vectors, column_parts), own = divide_up(job->patches, patch_parts);
        const int64_t patches = own <= FEW_PATCHES ? divide_up(own, BUNDLE) * BUNDLE : own;
        const int64_t for_cells = own * divide_up(vectors, job->vectors) * CYCLES_FOR_CELLS * (column_parts > 1 ? 2 : 1);
        const int64_t cycles = for_cells + vectors * (CYCLES_FOR_TAPS + patches * CYCLES_FOR_PRODUCTS);
        if (cycles < least)
            least = cycles, job->patch_parts = patch_parts, job->column_parts = column_parts;
    }
}

EXPORT void kernel_winograd(const Call *call)
{
    enum { PRODUCTS_PER_OPERATION = 8 };
    const Winograd *plan = call->settings;
    const int64_t patches = call->frames * patches_along(plan->across) * patches_along(plan->down);
    Job job = {call, plan,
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
