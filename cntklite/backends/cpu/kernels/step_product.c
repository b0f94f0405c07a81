/* A product in a loop, row-major here: C (m x n) = A (m x k) B (k x n). A holds the frames of one step, and the weights
 * B are the same in all steps. C may be several gates side by side, and the epilogue then takes the same columns of all.
 *
 * B is cut into panels one vector wide, numbered by column and then by gate. A gate's last panel overlaps the one before
 * it, so that nothing is padded. An element's terms are always added in the order of depth.
 */
#include <string.h>

#include "ahead.h"
#include "loop.h"
#include "map.h"
#include "squares.h"
#include "team.h"

enum {
    MAX_GATES = 8,
    TILE_ROWS = 6,
    TILE_PANELS = 4,
    BLOCK_ROWS = 10 * TILE_ROWS,
    BLOCK_DEPTH = 640,
    NARROW_BLOCK = 256 / sizeof(real), /* columns; blocks of few rows are up to four times as wide */
    SUMS_PITCH = 4 * NARROW_BLOCK + LANES, /* a last panel may begin before its block */
    GATE_PITCH = (BLOCK_ROWS + 1) * SUMS_PITCH,
    EPILOGUE_ELEMENTS = 1024,
};
_Static_assert(MAX_GATES * GATE_PITCH + LANES <= 2 * PACKED_CAPACITY, "a block of C must fit the workspace");

typedef struct {
    int64_t m, n, k, gates; /* m is that of one frame, and n that of one gate */
    int64_t b_row_stride, b_column_stride;
    const Map *epilogue;      /* its first operands are the gates, and the others follow A and B among the call's */
    real *panels;             /* room for all of B while the loop runs */
    const Prepared *prepared; /* the same, to last from run to run */
} StepProduct;

/* Where all of B is packed, or NULL if it is read in place. */
static real *panels_of(const Call *call)
{
    enum { MIN_STEPS_WORTH_PACKING = 3 };
    const StepProduct *product = call->settings;
    if (product->prepared->data)
        return product->prepared->data;
    return call->steps >= MIN_STEPS_WORTH_PACKING || product->b_column_stride != 1 ? product->panels : NULL;
}

/* An odd number of rows keeps panels out of each other's cache sets. */
static int64_t panel_size(const StepProduct *product) { return (product->k | 1) * LANES; }

static int64_t left_of(const StepProduct *product, int64_t column_vector)
{
    return smaller(column_vector * LANES, product->n - LANES);
}

/* A thread gets the same columns in every step, so its weights stay in its own cache. The caller, which is the first to
 * start, has the last columns, since an uneven share is larger at the end.
 */
static void share_columns(const Call *call, Task task)
{
    enum { PRODUCTS_PER_OPERATION = 8 }; /* the tile does this many while a map does one element */
    const StepProduct *product = call->settings;
    const int64_t cost = larger(product->m * call->frames, TILE_ROWS) * product->k * product->gates / PRODUCTS_PER_OPERATION;
    share_out(call, task, divide_up(product->n, LANES), cost * LANES);
}

static void pack_columns(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    enum { ROWS_AT_A_TIME = 4 };
    const Call *call = job;
    const StepProduct product = *(const StepProduct *)call->settings;
    const int64_t stride = product.b_row_stride, rows_at_a_time = product.b_column_stride == 1 ? ROWS_AT_A_TIME : product.k;
    const int64_t last = divide_up(product.n, LANES);
    real *const panels = panels_of(call);
    for (int64_t top = 0; top < product.k; top += rows_at_a_time) {
        const int64_t rows = smaller(rows_at_a_time, product.k - top);
        for (int64_t gate = 0; gate < product.gates; gate++) {
            for (int64_t column_vector = last - end; column_vector < last - begin; column_vector++) {
                const int64_t left = gate * product.n + left_of(&product, column_vector);
                const real *from = (const real *)call->operand[1] + top * stride + left * product.b_column_stride;
                real *to = panels + (column_vector * product.gates + gate) * panel_size(&product) + top * LANES;
                if (product.b_column_stride != 1) {
                    transpose(from, product.b_column_stride, LANES, rows, to, LANES);
                    continue;
                }
                for (int64_t row = 0; row < rows; row++) {
                    fetch_for_later(from + (row + 2 * ROWS_AT_A_TIME) * stride);
                    ((vector *)to)[row] = *(const vector *)(from + row * stride);
                }
            }
        }
    }
}

void prepare_step_product(const Call *call)
{
    if (panels_of(call) && !((const StepProduct *)call->settings)->prepared->is_filled)
        share_columns(call, pack_columns);
}

/* A few panels, and where their sums go. */
typedef struct {
    const real *b[TILE_PANELS];
    real *sums[TILE_PANELS];
    int64_t b_stride, a_stride, depth;
    bool accumulates;
} Tile;

/* `rows` and `panels` are constants wherever this is inlined. */
ALWAYS_INLINE void multiply_tile(const int rows, const int panels, const Tile *tile, const real *a, int64_t top)
{
    vector sums[TILE_ROWS][TILE_PANELS], b_row[TILE_PANELS];
#define SUM(row, panel) (*(vector *)(tile->sums[panel] + (top + row) * SUMS_PITCH))
    EACH(row, rows) EACH(panel, panels) sums[row][panel] = tile->accumulates ? SUM(row, panel) : (vector){0};
    int64_t step = 0, at = 0;
    NOT_UNROLLED do {
        EACH(panel, panels) b_row[panel] = *(const vector *)(tile->b[panel] + at);
        EACH(row, rows) {
            const real factor = a[row * tile->a_stride + step];
            EACH(panel, panels) sums[row][panel] += factor * b_row[panel];
        }
        at += tile->b_stride;
    } while (++step < tile->depth);
    EACH(row, rows) EACH(panel, panels) SUM(row, panel) = sums[row][panel];
#undef SUM
}

/* With 16 registers, only a low tile has room for all the panels. */
#define MOST_PANELS(rows) ((rows) <= 2 ? TILE_PANELS : VECTOR_REGISTERS / 8)

#define TILE(rows, panels)                                                                   \
    static void step_tile_##rows##_##panels(const Tile *restrict tile, const real *a, int64_t top) \
    {                                                                                        \
        if (panels <= MOST_PANELS(rows))                                                     \
            multiply_tile(rows, panels, tile, a, top);                                       \
    }
#define TILES(rows) TILE(rows, 1) TILE(rows, 2) TILE(rows, 3) TILE(rows, 4)
TILES(1) TILES(2) TILES(3) TILES(4) TILES(5) TILES(6)

#define NAMES(rows) {step_tile_##rows##_1, step_tile_##rows##_2, step_tile_##rows##_3, step_tile_##rows##_4}
static void (*const tiles[TILE_ROWS][TILE_PANELS])(const Tile *, const real *, int64_t) = {
    NAMES(1), NAMES(2), NAMES(3), NAMES(4), NAMES(5), NAMES(6),
};

/* One thread's progress through a step, and the block of C that it is at. */
typedef struct {
    const Call *call;
    const StepProduct *product;
    const real *panels;
    real *sums;
    int64_t top, rows;
    int64_t first_vector, vectors, left, columns;
    void *operands[MAX_OPERANDS + MAX_GATES];
    Place places[MAX_PLACES];
} Worker;

/* Every other step goes through the weights backwards, and so begins with those that the cache still has. */
static int64_t in_turn(const Worker *worker, int64_t index, int64_t count)
{
    return worker->call->step % 2 ? count - 1 - index : index;
}

static void seek_rows(Worker *worker, int64_t row)
{
    const StepProduct *product = worker->product;
    map_seek(product->epilogue, worker->operands, worker->places, product->gates, (int64_t[]){worker->left, worker->top + row});
}

/* Asks for a part of the rows that the block's epilogue will read or write. GCC would drop a call of this. */
ALWAYS_INLINE void look_ahead_to_epilogue(const Worker *worker, int64_t part, int64_t parts)
{
    const Place *const end = worker->places + worker->product->epilogue->operand_count;
    for (int64_t row = worker->rows * part / parts; row < worker->rows * (part + 1) / parts; row++)
        for (const Place *place = worker->places + worker->product->gates; place < end; place++)
            for (int64_t column = 0; place->row_stride && column < worker->columns + LINE - 1; column += LINE)
                fetch_for_later(place->data + row * place->row_stride + smaller(column, worker->columns - 1));
}

static Tile tile_of(const Worker *worker, int64_t first, int64_t panels, int64_t front)
{
    const StepProduct *product = worker->product;
    Tile tile = {
        .b_stride = worker->panels ? LANES : product->b_row_stride,
        .a_stride = product->k,
        .depth = smaller(BLOCK_DEPTH, product->k - front),
        .accumulates = front > 0,
    };
    for (int64_t index = 0; index < panels; index++) {
        const int64_t panel = worker->first_vector * product->gates + first + index, gate = panel % product->gates;
        const int64_t left = left_of(product, panel / product->gates);
        const real *b = worker->panels ? worker->panels + panel * panel_size(product)
                                       : (const real *)worker->call->operand[1] + gate * product->n + left;
        tile.b[index] = b + front * tile.b_stride;
        tile.sums[index] = worker->sums + gate * GATE_PITCH + left - worker->left;
    }
    return tile;
}

/* Tiles are equal but for one row or panel, since a small one would be slow. */
static void multiply_block(const Worker *worker)
{
    const int64_t k = worker->product->k, panels = worker->vectors * worker->product->gates;
    const int64_t down = divide_up(worker->rows, TILE_ROWS), across = divide_up(panels, MOST_PANELS(worker->rows));
    const real *const a = (const real *)worker->call->operand[0] + worker->top * k;
    for (int64_t done = 0; done < across; done++) {
        const int64_t index = in_turn(worker, done, across), first = panels * index / across;
        const int64_t width = panels * (index + 1) / across - first;
        for (int64_t front = 0; front < k; front += BLOCK_DEPTH) {
            const Tile tile = tile_of(worker, first, width, front);
            for (int64_t strip = 0; strip < down; strip++) {
                const int64_t top = worker->rows * strip / down, height = worker->rows * (strip + 1) / down - top;
                if (!front)
                    look_ahead_to_epilogue(worker, done * down + strip, across * down);
                tiles[height - 1][width - 1](&tile, a + top * k + front, top);
            }
        }
    }
}

static void clear_block(const Worker *worker)
{
    look_ahead_to_epilogue(worker, 0, 1);
    for (int64_t gate = 0; gate < worker->product->gates; gate++)
        for (int64_t row = 0; row < worker->rows; row++)
            memset(worker->sums + gate * GATE_PITCH + row * SUMS_PITCH, 0, worker->columns * sizeof(real));
}

static void finish_block(Worker *worker, int64_t rows_at_a_time)
{
    for (int64_t row = 0; row < worker->rows; row += rows_at_a_time) {
        if (row)
            seek_rows(worker, row);
        for (int64_t gate = 0; gate < worker->product->gates; gate++)
            worker->places[gate] = (Place){worker->sums + gate * GATE_PITCH + row * SUMS_PITCH, SUMS_PITCH, 1};
        map_tile(worker->product->epilogue, worker->places, smaller(rows_at_a_time, worker->rows - row), worker->columns);
    }
}

/* A recurrence usually starts from zeros. */
static bool is_all_zeros(const real *values, int64_t count)
{
    for (int64_t index = 0; index < count; index++)
        if (values[index] != 0)
            return false;
    return true;
}

static void multiply_columns(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const StepProduct *product = call->settings;
    const int64_t m = product->m * call->frames, last = divide_up(product->n, LANES), row_blocks = divide_up(m, BLOCK_ROWS);
    const int64_t block_vectors = NARROW_BLOCK / LANES * (m <= TILE_ROWS ? 4 : m <= 2 * TILE_ROWS ? 2 : 1);
    const int64_t blocks = divide_up(end - begin, block_vectors), widest = smaller(block_vectors, end - begin) * LANES;
    Worker worker;
    worker.call = call;
    worker.product = product;
    worker.panels = panels_of(call);
    worker.sums = workspace->halves + LANES;
    const bool is_zero = is_all_zeros(call->operand[0], m * product->k);
    for (int64_t index = 0; index < product->epilogue->operand_count; index++)
        worker.operands[index] = index < product->gates ? NULL : call->operand[2 + index - product->gates];
    map_begin(product->epilogue, worker.operands, worker.places, widest, workspace);
    for (int64_t row_block = 0; row_block < row_blocks; row_block++) {
        worker.top = m * row_block / row_blocks;
        worker.rows = m * (row_block + 1) / row_blocks - worker.top;
        for (int64_t done = 0; done < blocks; done++) {
            worker.first_vector = last - end + in_turn(&worker, done, blocks) * block_vectors;
            worker.vectors = smaller(block_vectors, last - begin - worker.first_vector);
            worker.left = worker.first_vector * LANES;
            worker.columns = smaller(worker.vectors * LANES, product->n - worker.left);
            seek_rows(&worker, 0);
            (is_zero ? clear_block : multiply_block)(&worker);
            finish_block(&worker, EPILOGUE_ELEMENTS / widest);
        }
    }
}

EXPORT void kernel_step_product(const Call *call) { share_columns(call, multiply_columns); }
