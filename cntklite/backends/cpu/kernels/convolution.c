/* Convolution and its gradients. cpu/convolution.py writes the plan, and explains its words.
 *
 * The work is a list of items, each one panel of one block. The order of a sum depends only on the plan and on the
 * number of frames, so the number of threads cannot change a result.
 */
#include <string.h>

#include "ahead.h"
#include "indirect.h"
#include "map.h"
#include "squares.h"
#include "team.h"

enum { CACHED_ELEMENTS = (512 << 10) / sizeof(real) }; /* weights that stay in the second-level cache */

EXPORT const int64_t machine[] = {LANES, TILE_VECTORS, sizeof(real)};

typedef struct {
    int64_t size, first, staged; /* the source's cells, and the run of them that a block stages */
} Extent;

typedef struct {
    int64_t pixel_count;
    const int64_t *sources, *targets; /* both ascend */
    int64_t term_count;
    const int64_t *terms;
    int64_t accumulates, ends; /* whether other passes come before it for the same pixels, and whether none follows */
} Pass;

typedef struct {
    int64_t offset, row; /* of a term: in the weights of a column, and in a panel */
} Term;

typedef struct {
    Extent extents[3];
    int64_t channels, pitch;        /* from one pixel to the next, in the source and when staged */
    int64_t staged_size, band_step; /* 0 if the source is read in place; its cells from one band to the next */
    int64_t bands, band_pixels, image_pixels, block_frames;
    int64_t groups, group_channels, group_columns, panel_width, panel_size, is_depthwise;
    int64_t term_count;                    /* of all passes */
    const Term *terms;                     /* by ascending offset */
    int64_t column_weights, group_weights; /* the weights' other strides */
    int64_t pass_count;
    const Pass *passes;
    int64_t target_pitch; /* of the target itself, or of the results that wait for an epilogue that is no Ending */
    int64_t most_parts;
    const int64_t *panel_rows;
    int64_t common_size, share_size; /* the scratch has the weights or their partial sums, then room for each share */
    real *const *scratch;
    const Prepared *prepared; /* the packed weights */
    const EndingOperands *ending;
    const Map *epilogue; /* its operand 0 is the result, and the others follow the factors among the call's */
} Plan;

typedef struct {
    const Call *call;
    const Plan *plan;
    int64_t block_frames; /* at most the plan's, and evened out */
    int64_t blocks, panels, parts, shares;
    real *packed;     /* the panels of weights, or of their partial sums */
    bool packs_late; /* whether each panel is packed just before its only use, all of a share's in one place */
} Job;

typedef struct {
    int64_t column, columns, channel; /* its first among all columns, and the first source channel that it reads */
    int64_t weights;                  /* the offset of its first column's */
} Panel;

static Panel panel_of(const Plan *plan, int64_t number)
{
    const int64_t per_group = divide_up(plan->group_columns, plan->panel_width);
    const int64_t group = number / per_group, column = number % per_group * plan->panel_width;
    return (Panel){group * plan->group_columns + column, smaller(plan->panel_width, plan->group_columns - column),
                   plan->is_depthwise ? column : group * plan->group_channels,
                   group * plan->group_weights + column * plan->column_weights};
}

typedef struct {
    const real *source;
    int64_t first_pixel, pixels; /* of the target, counted through all frames */
    real *rest;                  /* of its share's room, after the staged source */
} Block;

/* Padding in the first two dimensions is never written, so it stays as the share cleared it. */
static void stage_plane(const Plan *plan, const real *from, real *to)
{
    const Extent across = plan->extents[0], down = plan->extents[1];
    const int64_t left = larger(across.first, 0), width = smaller(across.first + across.staged, across.size) - left;
    const int64_t run = plan->pitch == plan->channels ? width : 1;
    for (int64_t y = larger(down.first, 0); y < smaller(down.first + down.staged, down.size); y++)
        for (int64_t x = left; x < left + width; x += run)
            memcpy(to + ((y - down.first) * across.staged + x - across.first) * plan->pitch,
                   from + (y * across.size + x) * plan->channels, run * plan->channels * sizeof(real));
}

static Block stage_block(const Job *job, int64_t number, real *room)
{
    const Plan *plan = job->plan;
    const Extent *extents = plan->extents;
    const int64_t band = number % plan->bands, frame = number / plan->bands * job->block_frames;
    const int64_t frames = smaller(job->block_frames, job->call->frames - frame);
    const int64_t plane = extents[0].size * extents[1].size * plan->channels, top = band * plan->band_step;
    const real *image = (const real *)job->call->operand[0] + frame * extents[2].size * plane;
    Block block = {plan->staged_size ? room : image + top * plane, frame * plan->image_pixels + band * plan->band_pixels,
                   frames * smaller(plan->band_pixels, plan->image_pixels - band * plan->band_pixels),
                   room + plan->staged_size};
    real *staged = room;
    const int64_t staged_plane = extents[0].staged * extents[1].staged * plan->pitch, first = top + extents[2].first;
    for (int64_t done = 0; done < frames && plan->staged_size; done++, image += extents[2].size * plane) {
        for (int64_t z = first; z < first + extents[2].staged; z++, staged += staged_plane) {
            if (0 <= z && z < extents[2].size)
                stage_plane(plan, image + z * plane, staged);
            else if (plan->bands > 1)
                memset(staged, 0, staged_plane * sizeof(real));
        }
    }
    return block;
}

/* The source of the block that follows this one. Its first planes may have been read already. */
static void foresee_source(const Job *job, int64_t number, Foreseen *foreseen)
{
    const Plan *plan = job->plan;
    const Extent *extents = plan->extents;
    const int64_t band = (number + 1) % plan->bands, frame = (number + 1) / plan->bands * job->block_frames;
    const int64_t plane = extents[0].size * extents[1].size * plan->channels;
    const int64_t planes = plan->bands > 1 ? plan->band_step : job->block_frames * extents[2].size;
    const int64_t first = frame * extents[2].size + band * plan->band_step;
    foresee(foreseen, (const real *)job->call->operand[0] + first * plane,
            smaller(planes + 1, job->call->frames * extents[2].size - first) * plane);
}

/* Returns the share's room. */
static real *begin_share(const Plan *plan, int64_t share)
{
    real *room = *plan->scratch + plan->common_size + share * plan->share_size;
    return memset(room, 0, plan->staged_size * sizeof(real));
}

static real *panel_weights(const Job *job, int64_t number) { return job->packed + number * job->plan->panel_size; }

/* Copies between the weights and their panel, for terms that are adjacent in the weights. */
ALWAYS_INLINE void move_run(const bool packs, const Plan *plan, const Term *terms, int64_t count, real *weights,
                            int64_t columns, real *packed)
{
    const int64_t stride = plan->column_weights, width = plan->panel_width;
    real *const own = weights + terms->offset;
    if (stride == 1) {
        for (int64_t term = 0; term < count; term++) {
            real *const row = packed + terms[term].row * width;
            memcpy(packs ? row : own + term, packs ? own + term : row, columns * sizeof(real));
        }
        return;
    }
#define MOVE_SQUARES(Row, side, transpose_them)                                                                    \
    FOR_RUNS(column, columns, side) FOR_RUNS(term, count, side) {                                                  \
        Row rows[side];                                                                                            \
        real *const in_weights = own + column * stride + term, *const in_panel = packed + column;                  \
        UNROLLED for (int k = 0; k < side; k++)                                                                    \
            rows[k] = *(Row *)(packs ? in_weights + k * stride : in_panel + terms[term + k].row * width);          \
        UNROLLED for (int k = 0; k < side && sizeof(Row) == CACHE_LINE; k++)                                       \
            fetch_for_later(in_weights + k * stride + ahead);                                                      \
        transpose_them(rows);                                                                                      \
        UNROLLED for (int k = 0; k < side; k++)                                                                    \
            *(Row *)(packs ? in_panel + terms[term + k].row * width : in_weights + k * stride) = rows[k];          \
    }
    const int64_t ahead = terms + count < plan->terms + plan->term_count ? terms[count].offset - terms->offset : 0;
    if (TRANSPOSES_VECTORS && smaller(columns, count) >= LANES) {
        MOVE_SQUARES(vector, LANES, transpose_vectors)
    } else if (smaller(columns, count) >= SIDE) {
        MOVE_SQUARES(square_row, SIDE, transpose_rows)
    } else {
        for (int64_t term = 0; term < count; term++) {
            real *const row = packed + terms[term].row * width;
            for (int64_t k = 0; k < columns; k++)
                *(packs ? row + k : own + term + k * stride) = packs ? own[term + k * stride] : row[k];
        }
    }
}

/* A short run of terms at a time, so that the lines on both sides stay in the cache until they are done with. */
ALWAYS_INLINE void move_weights(const bool packs, const Plan *plan, real *weights, int64_t columns, real *packed)
{
    enum { LONGEST_RUN = 128 };
    const Term *const end = plan->terms + plan->term_count;
    for (const Term *first = plan->terms; first < end;) {
        int64_t count = 1;
        while (count < LONGEST_RUN && first + count < end && first[count].offset == first->offset + count)
            count++;
        move_run(packs, plan, first, count, weights, columns, packed);
        first += count;
    }
}

static void pack_panel(const Call *call, int64_t number, real *packed)
{
    const Plan *plan = call->settings;
    const Panel panel = panel_of(plan, number);
    if (panel.columns < plan->panel_width)
        memset(packed, 0, plan->panel_size * sizeof(real));
    move_weights(true, plan, (real *)call->operand[1] + panel.weights, panel.columns, packed);
}

static void pack_panels(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    for (int64_t number = begin; number < end; number++)
        pack_panel(job->call, number, panel_weights(job, number));
}

/* Hands some columns of a block, which wait in its room, to the epilogue. */
static void finish_columns(const Job *job, const Block *block, int64_t first, int64_t columns, Workspace *workspace)
{
    const Plan *plan = job->plan;
    void *const *operands = job->call->operand + 1;
    const int64_t rows = TILE_CAPACITY / 2 / columns;
    Place places[MAX_PLACES];
    map_begin(plan->epilogue, operands, places, columns, workspace);
    for (int64_t row = 0; row < block->pixels; row += rows) {
        places[0] = (Place){block->rest + row * plan->target_pitch, plan->target_pitch, 1};
        map_seek(plan->epilogue, operands, places, 1, (int64_t[]){first, block->first_pixel + row});
        map_tile(plan->epilogue, places, smaller(rows, block->pixels - row), columns);
    }
}

/* What the products of a panel have in common. */
static Indirect product_for(const Plan *plan, const Block *block, Panel panel)
{
    return (Indirect){.a = block->source + panel.channel, .width = plan->panel_width, .columns = panel.columns,
                      .is_depthwise = plan->is_depthwise};
}

static void convolve_panel(const Job *job, const Block *block, Panel panel, const real *weights, const Ending *ending,
                           real *results, Foreseen *foreseen)
{
    const Plan *plan = job->plan;
    Indirect product = product_for(plan, block, panel);
    product.b = weights, product.c = results;
    product.b_is_far = !job->packs_late && (job->blocks <= job->shares || job->panels * plan->panel_size > CACHED_ELEMENTS);
    for (const Pass *pass = plan->passes; pass < plan->passes + plan->pass_count; pass++) {
        product.rows = pass->sources, product.targets = pass->targets;
        product.steps = pass->terms, product.depth = pass->term_count;
        product.accumulates = pass->accumulates, product.ending = pass->ends ? ending : NULL;
        product.row_count = pass->pixel_count;
        while (product.row_count && pass->targets[product.row_count - 1] >= block->pixels * plan->target_pitch)
            product.row_count--;
        multiply_indirectly(product, foreseen);
        product.b += pass->term_count * plan->panel_width;
    }
}

static Foreseen foreseen_after(const Job *job, int64_t number, const Block *block)
{
    const EndingOperands *operands = job->plan->ending;
    const int64_t pitch = job->plan->target_pitch, next = (block->first_pixel + block->pixels) * pitch;
    const int64_t size = smaller(block->pixels * pitch, job->call->frames * job->plan->image_pixels * pitch - next);
    Foreseen foreseen = {0};
    foresee(&foreseen, operand_from(job->call, operands->target, next), size);
    foresee(&foreseen, operand_from(job->call, operands->addend, next), size);
    foresee(&foreseen, operand_from(job->call, operands->gate, next), size);
    foresee_source(job, number, &foreseen);
    return foreseen;
}

/* Panels wait side by side for an epilogue, which then reads and writes long rows. The lanes past one panel's end
 * are overwritten by the next.
 */
static void convolve_share(const void *data, int64_t share, int64_t next_share, Workspace *workspace)
{
    const Job *job = data;
    const Plan *plan = job->plan;
    const int64_t items = job->blocks * job->panels, begin = items * share / job->shares, end = items * next_share / job->shares;
    real *room = begin_share(plan, share);
    for (int64_t item = begin; item < end;) {
        const Block block = stage_block(job, item / job->panels, room);
        const int64_t first = item % job->panels, last = smaller(job->panels, first + end - item) - 1;
        Foreseen foreseen = item + last - first + 1 < end ? foreseen_after(job, item / job->panels, &block) : (Foreseen){0};
        for (int64_t number = first, waiting = 0; number <= last; number++, item++) {
            const Panel panel = panel_of(plan, number);
            real *weights = panel_weights(job, job->packs_late ? begin : number);
            if (job->packs_late)
                pack_panel(job->call, number, weights);
            if (plan->ending->target) {
                const int64_t offset = block.first_pixel * plan->target_pitch + panel.column;
                const Ending ending = ending_from(job->call, plan->ending, panel.column, offset);
                real *target = (real *)job->call->operand[plan->ending->target] + offset;
                convolve_panel(job, &block, panel, weights, &ending, target, &foreseen);
                continue;
            }
            convolve_panel(job, &block, panel, weights, NULL, block.rest + waiting, &foreseen);
            waiting += panel.columns;
            if (number == last || waiting + plan->panel_width > plan->target_pitch) {
                finish_columns(job, &block, panel.column + panel.columns - waiting, waiting, workspace);
                waiting = 0;
            }
        }
    }
}

static Job job_of(const Call *call)
{
    enum { PRODUCTS_PER_OPERATION = 8 };
    const Plan *plan = call->settings;
    const int64_t panels = plan->groups * divide_up(plan->group_columns, plan->panel_width);
    const double products = (double)call->frames * plan->image_pixels * plan->term_count * panels * plan->panel_width;
    const int64_t cost = products < 0x1p60 ? (int64_t)products / PRODUCTS_PER_OPERATION : INT64_MAX;
    const int64_t runs = divide_up(call->frames, plan->block_frames);
    return (Job){call, plan, divide_up(call->frames, larger(runs, 1)), runs * plan->bands, panels, 1,
                 worthwhile_threads(call, cost), *plan->scratch};
}

EXPORT void kernel_convolve(const Call *call)
{
    Job job = job_of(call);
    job.shares = smaller(job.shares, job.blocks * job.panels);
    const Prepared *prepared = job.plan->prepared;
    job.packed = prepared->data ? prepared->data : job.packed;
    job.packs_late = !prepared->data && job.blocks <= 1;
    if (!job.packs_late && !prepared->is_filled)
        team_run(call, pack_panels, &job, job.panels, worthwhile_threads(call, 2 * job.panels * job.plan->panel_size));
    team_run(call, convolve_share, &job, job.shares, job.shares);
}

EXPORT void kernel_convolve_back(const Call *call) { kernel_convolve(call); }

/* Here the terms are the rows, and the pixels are summed over. */
static void correlate_panel(const Job *job, const Block *block, int64_t number, real *sums, bool accumulates,
                            Foreseen *foreseen)
{
    const Plan *plan = job->plan;
    const Pass *pass = plan->passes;
    const Panel panel = panel_of(plan, number);
    const int64_t pitch = plan->groups * plan->group_columns, width = plan->panel_width;
    const real *maps = (const real *)job->call->operand[1] + block->first_pixel * pitch + panel.column;
    real *packed = block->rest;
    Indirect product = product_for(plan, block, panel);
    product.rows = pass->terms, product.row_count = pass->term_count;
    product.steps = pass->sources, product.depth = block->pixels;
    product.b = packed, product.c = sums, product.targets = plan->panel_rows, product.accumulates = accumulates;
    if (pitch == width && panel.columns == width)
        product.b = maps;
    else
        for (int64_t pixel = 0; pixel < block->pixels; pixel++)
            for (int64_t column = 0; column < panel.columns; column += LANES)
                *(vector *)(packed + pixel * width + column) = load_some(maps + pixel * pitch + column, panel.columns - column);
    multiply_indirectly(product, foreseen);
}

static void unpack_panel(const Job *job, int64_t number, real *sums)
{
    const Plan *plan = job->plan;
    const Panel panel = panel_of(plan, number);
    move_weights(false, plan, (real *)job->call->operand[2] + panel.weights, panel.columns, sums);
}

/* An item is one panel of a part, which is a run of blocks that has sums of its own. A lone block needs none. */
static void correlate_share(const void *data, int64_t share, int64_t next_share, Workspace *workspace)
{
    const Job *job = data;
    const int64_t items = job->parts * job->panels;
    const int64_t begin = items * share / job->shares, end = items * next_share / job->shares;
    real *room = begin_share(job->plan, share);
    for (int64_t part = begin / job->panels; part * job->panels < end; part++) {
        const int64_t first = job->blocks * part / job->parts;
        for (int64_t number = first; number < job->blocks * (part + 1) / job->parts; number++) {
            const Block block = stage_block(job, number, room);
            const int64_t pitch = job->plan->target_pitch;
            Foreseen foreseen = {0};
            if (number + 1 < job->blocks) {
                foresee(&foreseen, operand_from(job->call, 1, (block.first_pixel + block.pixels) * pitch), block.pixels * pitch);
                foresee_source(job, number, &foreseen);
            }
            for (int64_t item = larger(begin, part * job->panels); item < smaller(end, (part + 1) * job->panels); item++) {
                real *sums = panel_weights(job, job->blocks == 1 ? begin : item);
                correlate_panel(job, &block, item % job->panels, sums, number > first, &foreseen);
                if (job->blocks == 1)
                    unpack_panel(job, item, sums);
            }
        }
    }
}

static void add_parts(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    const int64_t size = job->plan->panel_size;
    for (int64_t number = begin; number < end; number++) {
        real *restrict sums = panel_weights(job, number);
        if (!job->parts)
            memset(sums, 0, size * sizeof(real));
        for (int64_t part = 1; part < job->parts; part++) {
            const real *restrict others = panel_weights(job, part * job->panels + number);
            for (int64_t index = 0; index < size; index++)
                sums[index] += others[index];
        }
        unpack_panel(job, number, sums);
    }
}

EXPORT void kernel_correlate(const Call *call)
{
    enum { MIN_PIXELS_OF_A_PART = 1024 };
    Job job = job_of(call);
    const int64_t worthwhile_parts = call->frames * job.plan->image_pixels / MIN_PIXELS_OF_A_PART;
    while (2 * job.parts <= smaller(smaller(job.plan->most_parts, job.blocks), worthwhile_parts))
        job.parts *= 2;
    job.parts = smaller(job.parts, job.blocks);
    job.shares = smaller(job.shares, job.parts * job.panels);
    team_run(call, correlate_share, &job, job.shares, job.shares);
    if (job.blocks != 1)
        team_run(call, add_parts, &job, job.panels, worthwhile_threads(call, job.panels * job.plan->panel_size * (2 + job.parts)));
}
