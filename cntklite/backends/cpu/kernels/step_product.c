/* A product in a loop, row-major here: C (m x n) = start + A (m x k) B (k x n). A holds the frames of one step, and the
 * weights B are the same in all steps. C may be several gates side by side, and the epilogue then takes the same columns
 * of all. The start may be a product too, the feed: a bias plus the loop's input times its weights. A step of many rows
 * works out its own feed, which then never reaches memory. The feed of all other steps is worked out beforehand.
 *
 * Weights are cut into panels one vector wide, numbered by column and then by gate. A gate's last panel overlaps the one
 * before it, so that nothing is padded. An element's terms are always added in the order of depth, the feed's first.
 */
#include <stddef.h>

#include "ahead.h"
#include "loop.h"
#include "map.h"
#include "squares.h"
#include "step_tiles.h"
#include "team.h"

enum {
    MAX_GATES = 8,
    BLOCK_ROWS = 10 * TILE_ROWS,
    BLOCK_DEPTH = 640,
    NARROW_BLOCK = 256 / sizeof(real), /* columns */
    WIDE_BLOCK = 4 * NARROW_BLOCK,     /* where there are few rows */
    BLOCK_PANELS = MAX_GATES * WIDE_BLOCK / LANES,
    EPILOGUE_ELEMENTS = 1024,
};
_Static_assert(MAX_GATES * BLOCK_ROWS * (NARROW_BLOCK + LANES) + LANES <= (int)PACKED_CAPACITY, "sums must fit");

typedef struct {
    int64_t first_operand; /* the frames, and then the weights */
    int64_t k, row_stride, column_stride;
    real *panels;             /* room for all the weights while the loop runs */
    const Prepared *prepared; /* the same, to last from run to run */
} Factors;

/* An operand's number is 0 if there is no such operand. */
typedef struct {
    int64_t m, n, gates; /* m is that of one frame, and n that of one gate */
    const Factors *own, *feed;
    int64_t start_operand; /* with a feed, this is room for it: a frame's panels one after another */
    int64_t start_stride;
    int64_t bias_operand;
    const Map *epilogue; /* its first operands are the gates */
    int64_t epilogue_operand;
} StepProduct;

/* Where all the weights are packed, or NULL if they are read in place. */
static real *panels_of(const Call *call, const Factors *factors)
{
    enum { MIN_STEPS_WORTH_PACKING = 3 };
    if (factors->prepared->data)
        return factors->prepared->data;
    return call->steps >= MIN_STEPS_WORTH_PACKING || factors->column_stride != 1 ? factors->panels : NULL;
}

/* Packed weights have the panels of one tile side by side where they can, so that it reads one stream of memory. */
static int64_t packed_pitch(const StepProduct *product)
{
    enum { PANELS = MOST_PANELS(TILE_ROWS) };
    return (product->gates % PANELS ? product->gates : PANELS) * LANES;
}

/* Where a panel begins among the packed weights. An odd number of rows keeps streams out of each other's cache sets. */
static int64_t packed_top(const StepProduct *product, const Factors *factors, int64_t vector, int64_t gate)
{
    enum { PANELS = MOST_PANELS(TILE_ROWS) };
    const int64_t within = product->gates % PANELS ? gate : gate % PANELS;
    return ((vector * product->gates + gate - within) * (factors->k | 1) + within) * LANES;
}

static int64_t vector_count(const StepProduct *product) { return divide_up(product->n, LANES); }

static int64_t left_of(const StepProduct *product, int64_t vector) { return smaller(vector * LANES, product->n - LANES); }

static int64_t threads_for(const Call *call, const Factors *factors)
{
    enum { PRODUCTS_PER_OPERATION = 8 }; /* a tile does this many while a map does one element */
    const StepProduct *product = call->settings;
    const int64_t products = larger(product->m * call->frames, TILE_ROWS) * factors->k * product->gates * product->n;
    return smaller(vector_count(product), worthwhile_threads(call, products / PRODUCTS_PER_OPERATION));
}

int64_t threads_for_step_product(const Call *call) { return threads_for(call, ((const StepProduct *)call->settings)->own); }

/* A thread gets the same columns in packing, in the feed and in every step, so all that stays in its own cache. */
static void share_columns(const Call *call, const Factors *factors, Task task)
{
    team_run(call, task, call, vector_count(call->settings), threads_for(call, factors));
}

static void pack_columns(const Call *call, const Factors *factors, int64_t begin, int64_t end)
{
    enum { ROWS_AT_A_TIME = 4 };
    const StepProduct product = *(const StepProduct *)call->settings;
    const int64_t k = factors->k, down = factors->row_stride, across = factors->column_stride, pitch = packed_pitch(&product);
    const real *const weights = call->operand[factors->first_operand + 1];
    real *const panels = panels_of(call, factors);
    for (int64_t top = 0; top < k; top += across == 1 ? ROWS_AT_A_TIME : k) {
        for (int64_t gate = 0; gate < product.gates; gate++) {
            for (int64_t index = begin; index < end; index++) {
                const real *from = weights + top * down + (gate * product.n + left_of(&product, index)) * across;
                real *to = panels + packed_top(&product, factors, index, gate) + top * pitch;
                if (across != 1) {
                    transpose(from, across, LANES, k, to, pitch);
                    continue;
                }
                for (int64_t row = 0; row < smaller(ROWS_AT_A_TIME, k - top); row++) {
                    fetch_for_later(from + (row + 2 * ROWS_AT_A_TIME) * down);
                    *(vector *)(to + row * pitch) = *(const vector *)(from + row * down);
                }
            }
        }
    }
}

/* One thread's progress through a product, and the block of C that it is at. */
typedef struct {
    const Call *call;
    const StepProduct *product;
    int64_t top, rows, first_vector, vectors, left, columns;
    Terms terms[2];
    int64_t term_count;
    real *b_tops[2][BLOCK_PANELS], *from_tops[BLOCK_PANELS], *to_tops[BLOCK_PANELS];
    bool has_epilogue;
    void *operands[MAX_OPERANDS + MAX_GATES];
    Place places[MAX_PLACES];
} Worker;

/* The block's panels in a matrix that has its gates side by side. */
static Panels in_place(const Worker *worker, real **tops, real *data, int64_t gate_stride, int64_t row_stride)
{
    const StepProduct product = *worker->product;
    real **top = tops;
    for (int64_t index = worker->first_vector; index < worker->first_vector + worker->vectors; index++)
        for (int64_t gate = 0; gate < product.gates; gate++)
            *top++ = data + (gate * gate_stride + left_of(&product, index));
    return (Panels){tops, row_stride};
}

/* The same in a matrix that has all gates of each vector of columns side by side. */
static Panels by_vector(const Worker *worker, real **tops, real *data, int64_t vector_stride, int64_t row_stride)
{
    const int64_t gates = worker->product->gates;
    real **top = tops;
    for (int64_t index = worker->first_vector; index < worker->first_vector + worker->vectors; index++)
        for (int64_t gate = 0; gate < gates; gate++)
            *top++ = data + index * vector_stride + gate * LANES;
    return (Panels){tops, row_stride};
}

static Panels in_packed(const Worker *worker, real **tops, real *panels, const Factors *factors)
{
    const StepProduct product = *worker->product;
    real **top = tops;
    for (int64_t index = worker->first_vector; index < worker->first_vector + worker->vectors; index++)
        for (int64_t gate = 0; gate < product.gates; gate++)
            *top++ = panels + packed_top(&product, factors, index, gate);
    return (Panels){tops, packed_pitch(&product)};
}

static Panels start_of(Worker *worker, real **tops)
{
    const StepProduct *product = worker->product;
    real *const start = (real *)worker->call->operand[product->start_operand] + worker->top * product->start_stride;
    return product->feed ? by_vector(worker, tops, start, product->gates * LANES, product->start_stride)
                         : in_place(worker, tops, start, product->n, product->start_stride);
}

static Panels bias_of(Worker *worker)
{
    static real zeros[MAX_GATES * LANES];
    const StepProduct *product = worker->product;
    return product->bias_operand ? in_place(worker, worker->from_tops, worker->call->operand[product->bias_operand], product->n, 0)
                                 : by_vector(worker, worker->from_tops, zeros, 0, 0);
}

static void add_terms(Worker *worker, const Factors *factors, int64_t depth, Panels from, Panels to)
{
    real **const tops = worker->b_tops[worker->term_count], *const panels = panels_of(worker->call, factors);
    void *const *const operands = worker->call->operand + factors->first_operand;
    worker->terms[worker->term_count++] = (Terms){
        .a = (const real *)operands[0] + worker->top * factors->k,
        .a_stride = factors->k,
        .back = depth,
        .b = panels ? in_packed(worker, tops, panels, factors)
                    : in_place(worker, tops, operands[1], worker->product->n, factors->row_stride),
        .from = from,
        .to = to,
    };
}

/* Every other step goes through the weights backwards, and so begins with those that the cache still has. */
static int64_t in_turn(const Worker *worker, int64_t index, int64_t count)
{
    return worker->call->step % 2 ? count - 1 - index : index;
}

/* Asks for rows that the block's epilogue will read or write. */
ALWAYS_INLINE void look_ahead_to_epilogue(const Worker *worker, int64_t top, int64_t bottom)
{
    const Map *epilogue = worker->product->epilogue;
    for (int64_t index = worker->product->gates; index < epilogue->operand_count; index++) {
        const Place place = worker->places[index];
        const bool is_written = index >= epilogue->operand_count - epilogue->output_count;
        for (int64_t row = top; row < bottom && place.row_stride; row++) {
            for (int64_t column = 0; column < worker->columns + LINE - 1; column += LINE) {
                const real *line = place.data + row * place.row_stride + smaller(column, worker->columns - 1);
                is_written ? fetch_to_write(line) : fetch_for_later(line);
            }
        }
    }
}

/* Tiles are equal but for one row or panel, since a small one would be slow. */
static void multiply_block(const Worker *worker)
{
    const int rows = (int)worker->rows, panels = (int)(worker->vectors * worker->product->gates);
    const int down = (int)divide_up(rows, TILE_ROWS), across = (int)divide_up(panels, MOST_PANELS(rows));
    const int low = rows / down, high_strips = rows % down, narrow = panels / across, wide_tiles = panels % across;
    for (int done = 0; done < across; done++) {
        const int64_t index = in_turn(worker, done, across), first = index * narrow + smaller(index, wide_tiles);
        const int64_t width = narrow + (index < wide_tiles);
        if (worker->has_epilogue)
            look_ahead_to_epilogue(worker, divide_up(rows * done, across), divide_up(rows * (done + 1), across));
        for (const Terms *all = worker->terms; all < worker->terms + worker->term_count; all++) {
            for (Terms some = *all; some.front < all->back; some.front = some.back, some.from = some.to) {
                some.back = smaller(all->back, some.front + BLOCK_DEPTH);
                for (int strip = 0, top = 0; strip < down; top += low + (strip++ < high_strips))
                    step_tiles[low + (strip < high_strips) - 1][width - 1](&some, top, first);
            }
        }
    }
}

static int64_t block_vectors_for(const Call *call)
{
    const int64_t m = ((const StepProduct *)call->settings)->m * call->frames;
    return (m <= TILE_ROWS ? WIDE_BLOCK : m <= 2 * TILE_ROWS ? WIDE_BLOCK / 2 : NARROW_BLOCK) / LANES;
}

static void begin_work(Worker *worker, const Call *call, bool has_epilogue)
{
    worker->call = call;
    worker->product = call->settings;
    worker->has_epilogue = has_epilogue;
}

static int64_t block_count(const Worker *worker, int64_t vectors)
{
    return divide_up(worker->product->m * worker->call->frames, BLOCK_ROWS) * divide_up(vectors, block_vectors_for(worker->call));
}

static void seek_block(Worker *worker, int64_t block, int64_t begin, int64_t end)
{
    const int64_t m = worker->product->m * worker->call->frames, down = divide_up(m, BLOCK_ROWS);
    const int64_t most = block_vectors_for(worker->call), across = divide_up(end - begin, most);
    worker->top = m * (block / across) / down;
    worker->rows = m * (block / across + 1) / down - worker->top;
    worker->first_vector = begin + in_turn(worker, block % across, across) * most;
    worker->vectors = smaller(most, end - worker->first_vector);
    worker->left = worker->first_vector * LANES;
    worker->columns = smaller(worker->vectors * LANES, worker->product->n - worker->left);
    worker->term_count = 0;
}

static void seek_epilogue(Worker *worker, int64_t row)
{
    const StepProduct *product = worker->product;
    map_seek(product->epilogue, worker->operands, worker->places, product->gates, (int64_t[]){worker->left, worker->top + row});
}

/* A recurrence usually starts from zeros, and one step of depth then stands for all. */
static int64_t depth_that_counts(const Call *call)
{
    const StepProduct *product = call->settings;
    const int64_t k = product->own->k, count = product->m * call->frames * k;
    const real *const a = call->operand[0];
    for (int64_t index = 0; index < smaller(count, TILE_ROWS * k); index += LINE)
        __builtin_prefetch(a + index); /* other cores have just written parts of it */
    for (int64_t index = 0; index < count; index++)
        if (a[index] != 0)
            return k;
    return 1;
}

static void multiply_columns(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const StepProduct *product = call->settings;
    const int64_t depth = depth_that_counts(call), widest = smaller(block_vectors_for(call), end - begin) * LANES;
    const int64_t pitch = widest + LANES, rows_at_a_time = EPILOGUE_ELEMENTS / widest; /* a last panel may begin early */
    real *const sums = workspace->sums + LANES;
    Worker worker;
    begin_work(&worker, call, true);
    for (int64_t index = 0; index < product->epilogue->operand_count; index++)
        worker.operands[index] = index < product->gates ? NULL : call->operand[product->epilogue_operand + index - product->gates];
    map_begin(product->epilogue, worker.operands, worker.places, widest, workspace);
    for (int64_t block = 0, blocks = block_count(&worker, end - begin); block < blocks; block++) {
        seek_block(&worker, block, begin, end);
        seek_epilogue(&worker, 0);
        const Panels to = in_place(&worker, worker.to_tops, sums - worker.left, worker.rows * pitch, pitch);
        Panels from = to;
        if (product->feed && !call->is_fed)
            add_terms(&worker, product->feed, product->feed->k, bias_of(&worker), to);
        else
            from = product->start_operand ? start_of(&worker, worker.from_tops) : bias_of(&worker);
        add_terms(&worker, product->own, depth, from, to);
        multiply_block(&worker);
        for (int64_t row = 0; row < worker.rows; row += rows_at_a_time) {
            if (row)
                seek_epilogue(&worker, row);
            for (int64_t gate = 0; gate < product->gates; gate++)
                worker.places[gate] = (Place){sums + (gate * worker.rows + row) * pitch, pitch, 1};
            map_tile(product->epilogue, worker.places, smaller(rows_at_a_time, worker.rows - row), worker.columns);
        }
    }
}

static bool must_pack(const Call *call, const Factors *factors)
{
    return panels_of(call, factors) && !factors->prepared->is_filled;
}

static void feed_columns(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Factors *feed = ((const StepProduct *)call->settings)->feed;
    if (must_pack(call, feed))
        pack_columns(call, feed, begin, end);
    Worker worker;
    begin_work(&worker, call, false);
    for (int64_t block = 0, blocks = block_count(&worker, end - begin); block < blocks; block++) {
        seek_block(&worker, block, begin, end);
        add_terms(&worker, feed, feed->k, bias_of(&worker), start_of(&worker, worker.to_tops));
        multiply_block(&worker);
    }
}

static void pack_own_columns(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    pack_columns(call, ((const StepProduct *)call->settings)->own, begin, end);
}

void prepare_step_product(const Call *call)
{
    const StepProduct *product = call->settings;
    if (product->feed && (call->frames || must_pack(call, product->feed)))
        share_columns(call, product->feed, feed_columns);
    if (must_pack(call, product->own))
        share_columns(call, product->own, pack_own_columns);
}

void multiply_step_share(const Call *call, int64_t share, int64_t shares)
{
    const int64_t vectors = vector_count(call->settings), begin = vectors * share / shares, end = vectors * (share + 1) / shares;
    if (begin < end)
        multiply_columns(call, begin, end, call->workspace);
}

EXPORT void kernel_step_product(const Call *call)
{
    share_columns(call, ((const StepProduct *)call->settings)->own, multiply_columns);
}
