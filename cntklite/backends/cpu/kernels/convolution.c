/* Direct convolution and its gradients. cpu/convolution.py writes the plan, and explains its words.
 *
 * The work is a list of items, each one panel of one block. The order of a sum depends only on the plan and on the
 * number of frames, so the number of threads cannot change a result.
 */
#include <string.h>

#include "indirect.h"
#include "map.h"
#include "team.h"

EXPORT const int64_t machine[] = {LANES, TILE_VECTORS, sizeof(real)};

typedef struct {
    int64_t size, first, staged; /* the source's cells, and the run of them that a block stages */
} Extent;

typedef struct {
    int64_t pixel_count;
    const int64_t *sources, *targets; /* both ascend */
    int64_t term_count;
    const int64_t *terms;
} Pass;

typedef struct {
    Extent extents[3];
    int64_t channels, pitch;        /* from one pixel to the next, in the source and when staged */
    int64_t staged_size, band_step; /* 0 if the source is read in place; its cells from one band to the next */
    int64_t bands, band_pixels, image_pixels, block_frames;
    int64_t groups, group_channels, group_columns, panel_width, is_depthwise;
    int64_t terms; /* of all passes */
    const int64_t *weight_offsets;
    int64_t column_weights, group_weights; /* the weights' other strides */
    int64_t pass_count;
    const Pass *passes;
    int64_t is_direct, target_pitch; /* whether tiles write to the result itself */
    int64_t most_parts;
    const int64_t *panel_rows;
    int64_t common_size, share_size; /* the scratch has the weights or their partial sums, then room for each share */
    real *const *scratch;
    const Map *epilogue; /* its operand 0 is the result, and the others follow the factors among the call's */
} Plan;

typedef struct {
    const Call *call;
    const Plan *plan;
    int64_t blocks, panels, parts, shares;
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

static Block stage_block(const Job *job, int64_t number, real *staged)
{
    const Plan *plan = job->plan;
    const Extent *extents = plan->extents;
    const int64_t band = number % plan->bands, frame = number / plan->bands * plan->block_frames;
    const int64_t frames = smaller(plan->block_frames, job->call->frames - frame);
    const int64_t plane = extents[0].size * extents[1].size * plan->channels, top = band * plan->band_step;
    const real *image = (const real *)job->call->operand[0] + frame * extents[2].size * plane;
    const Block block = {plan->staged_size ? staged : image + top * plane,
                         frame * plan->image_pixels + band * plan->band_pixels,
                         frames * smaller(plan->band_pixels, plan->image_pixels - band * plan->band_pixels)};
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

/* Returns where the share stages its blocks. Room for one panel of a block follows that. */
static real *begin_share(const Plan *plan, int64_t share)
{
    real *staged = *plan->scratch + plan->common_size + share * plan->share_size;
    return memset(staged, 0, plan->staged_size * sizeof(real));
}

static real *panel_weights(const Plan *plan, int64_t number)
{
    return *plan->scratch + number * plan->terms * plan->panel_width;
}

static void pack_weights(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Plan *plan = call->settings;
    for (int64_t number = begin; number < end; number++) {
        const Panel panel = panel_of(plan, number);
        real *packed = panel_weights(plan, number);
        for (int64_t term = 0; term < plan->terms; term++, packed += plan->panel_width) {
            const real *weights = (const real *)call->operand[1] + panel.weights + plan->weight_offsets[term];
            for (int64_t column = 0; column < panel.columns; column++)
                packed[column] = weights[column * plan->column_weights];
            for (int64_t column = panel.columns; column < plan->panel_width; column++)
                packed[column] = 0;
        }
    }
}

static void finish_panel(const Job *job, Block block, Panel panel, real *results, Workspace *workspace)
{
    const Plan *plan = job->plan;
    void *const *operands = job->call->operand + 1;
    const int64_t rows = TILE_CAPACITY / 2 / panel.columns;
    Place places[MAX_PLACES];
    map_begin(plan->epilogue, operands, places, panel.columns, workspace);
    for (int64_t row = 0; row < block.pixels; row += rows) {
        places[0] = (Place){results + row * plan->panel_width, plan->panel_width, 1};
        map_seek(plan->epilogue, operands, places, 1, (int64_t[]){panel.column, block.first_pixel + row});
        map_tile(plan->epilogue, places, smaller(rows, block.pixels - row), panel.columns);
    }
}

static void convolve_panel(const Job *job, Block block, int64_t number, real *results, Workspace *workspace)
{
    const Plan *plan = job->plan;
    const Panel panel = panel_of(plan, number);
    if (plan->is_direct)
        results = (real *)job->call->operand[2] + block.first_pixel * plan->target_pitch + panel.column;
    const real *weights = panel_weights(plan, number);
    for (const Pass *pass = plan->passes; pass < plan->passes + plan->pass_count; pass++) {
        int64_t pixels = pass->pixel_count;
        while (pixels && pass->targets[pixels - 1] >= block.pixels * plan->target_pitch)
            pixels--;
        multiply_indirectly((Indirect){
            .a = block.source + panel.channel, .rows = pass->sources, .row_count = pixels,
            .steps = pass->terms, .depth = pass->term_count,
            .b = weights, .width = plan->panel_width, .columns = panel.columns,
            .c = results, .targets = pass->targets, .is_depthwise = plan->is_depthwise});
        weights += pass->term_count * plan->panel_width;
    }
    if (!plan->is_direct)
        finish_panel(job, block, panel, results, workspace);
}

static void convolve_share(const void *data, int64_t share, int64_t next_share, Workspace *workspace)
{
    const Job *job = data;
    const int64_t items = job->blocks * job->panels, end = items * next_share / job->shares;
    real *staged = begin_share(job->plan, share);
    for (int64_t item = items * share / job->shares; item < end;) {
        const Block block = stage_block(job, item / job->panels, staged);
        do
            convolve_panel(job, block, item % job->panels, staged + job->plan->staged_size, workspace);
        while (++item < end && item % job->panels);
    }
}

static Job job_of(const Call *call)
{
    enum { PRODUCTS_PER_OPERATION = 8 };
    const Plan *plan = call->settings;
    const int64_t panels = plan->groups * divide_up(plan->group_columns, plan->panel_width);
    const double products = (double)call->frames * plan->image_pixels * plan->terms * panels * plan->panel_width;
    const int64_t cost = products < 0x1p60 ? (int64_t)products / PRODUCTS_PER_OPERATION : INT64_MAX;
    return (Job){call, plan, divide_up(call->frames, plan->block_frames) * plan->bands, panels, 1,
                 worthwhile_threads(call, cost)};
}

EXPORT void kernel_convolve(const Call *call)
{
    Job job = job_of(call);
    job.shares = smaller(job.shares, job.blocks * job.panels);
    share_out(call, pack_weights, job.panels, 4 * job.plan->terms * job.plan->panel_width);
    team_run(call, convolve_share, &job, job.shares, job.shares);
}

EXPORT void kernel_convolve_back(const Call *call) { kernel_convolve(call); }

/* Here the terms are the rows, and the pixels are summed over. */
static void correlate_panel(const Job *job, Block block, int64_t number, real *packed, real *sums, bool accumulates)
{
    const Plan *plan = job->plan;
    const Panel panel = panel_of(plan, number);
    const int64_t pitch = plan->groups * plan->group_columns;
    const real *maps = (const real *)job->call->operand[1] + block.first_pixel * pitch + panel.column;
    const bool is_packed = pitch == plan->panel_width && panel.columns == pitch;
    for (int64_t pixel = 0; pixel < block.pixels && !is_packed; pixel++)
        memcpy(packed + pixel * plan->panel_width, maps + pixel * pitch, panel.columns * sizeof(real));
    multiply_indirectly((Indirect){
        .a = block.source + panel.channel, .rows = plan->passes->terms, .row_count = plan->terms,
        .steps = plan->passes->sources, .depth = block.pixels,
        .b = is_packed ? maps : packed, .width = plan->panel_width, .columns = panel.columns,
        .c = sums, .targets = plan->panel_rows, .accumulates = accumulates, .is_depthwise = plan->is_depthwise});
}

/* An item is one panel of a part, which is a run of blocks that has sums of its own. */
static void correlate_share(const void *data, int64_t share, int64_t next_share, Workspace *workspace)
{
    const Job *job = data;
    const int64_t items = job->parts * job->panels;
    const int64_t begin = items * share / job->shares, end = items * next_share / job->shares;
    real *staged = begin_share(job->plan, share);
    for (int64_t part = begin / job->panels; part * job->panels < end; part++) {
        const int64_t first = job->blocks * part / job->parts;
        for (int64_t number = first; number < job->blocks * (part + 1) / job->parts; number++) {
            const Block block = stage_block(job, number, staged);
            for (int64_t item = larger(begin, part * job->panels); item < smaller(end, (part + 1) * job->panels); item++)
                correlate_panel(job, block, item % job->panels, staged + job->plan->staged_size,
                                panel_weights(job->plan, item), number > first);
        }
    }
}

/* An item is one term of one panel. */
static void add_parts(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job *job = data;
    const Plan *plan = job->plan;
    for (int64_t item = begin; item < end; item++) {
        const Panel panel = panel_of(plan, item / plan->terms);
        real *weights = (real *)job->call->operand[2] + panel.weights + plan->weight_offsets[item % plan->terms];
        for (int64_t column = 0; column < panel.columns; column += LANES) {
            vector sum = {0};
            for (int64_t part = 0; part < job->parts; part++)
                sum += *(const vector *)(panel_weights(plan, part * job->panels) + item * plan->panel_width + column);
            for (int64_t lane = 0; lane < smaller(LANES, panel.columns - column); lane++)
                weights[(column + lane) * plan->column_weights] = sum[lane];
        }
    }
}

EXPORT void kernel_correlate(const Call *call)
{
    enum { FEWEST_PIXELS_OF_A_PART = 1024 };
    Job job = job_of(call);
    const int64_t worthwhile_parts = call->frames * job.plan->image_pixels / FEWEST_PIXELS_OF_A_PART;
    while (2 * job.parts <= smaller(smaller(job.plan->most_parts, job.blocks), worthwhile_parts))
        job.parts *= 2;
    job.parts = smaller(job.parts, job.blocks);
    job.shares = smaller(job.shares, job.parts * job.panels);
    team_run(call, correlate_share, &job, job.shares, job.shares);
    const int64_t items = job.panels * job.plan->terms;
    team_run(call, add_parts, &job, items, worthwhile_threads(call, items * job.plan->panel_width * (4 + job.parts)));
}
