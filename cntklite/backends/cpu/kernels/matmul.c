/* The matrix product, row-major here: C (m x n) = A (m x k) B (k x n), with A and B of any strides.
 *
 * One strip of A after another meets a block of B, and once a strip of C is complete the epilogue takes it, while it
 * is still in the first-level cache. The order in which an element's terms are added depends only on the shapes, so
 * the number of threads cannot change a result.
 */
#include <string.h>

#include "map.h"
#include "strips.h"
#include "team.h"

enum {
    BLOCK_ROWS = PACKED_CAPACITY / BLOCK_COLUMNS / STRIP_ROWS * STRIP_ROWS,
    PACKED_ROWS = 8 * STRIP_ROWS, /* of a transposed A at a time: whole cache lines of it */
    FEW_ROWS = 2 * STRIP_ROWS,
    SHALLOW_ROWS = 4,
    SLAB_DEPTH = 8,
    CACHED_ELEMENTS = (512 << 10) / sizeof(real), /* a larger matrix comes from beyond a core's own caches */
};
_Static_assert(BLOCK_DEPTH * BLOCK_COLUMNS <= PACKED_CAPACITY, "a block of B must fit the workspace");
_Static_assert(STRIP_ROWS * BLOCK_COLUMNS <= (int)TILE_CAPACITY, "a strip of C must fit a map's registers");

typedef struct {
    int64_t m, n, k;
    int64_t m_is_per_frame, k_is_per_frame;
    int64_t a_row_stride, a_column_stride, b_row_stride, b_column_stride;
    const Map *epilogue; /* its operand 0 is C, and the others follow A and B among the call's */
    real *panels;        /* in a loop, room for all of B, which is then packed once for all steps */
    const Prepared *prepared; /* the same, to last from run to run */
} MatMul;

typedef struct {
    const Call *call;
    Matrix a, b;
    int64_t m, n, k;
    bool skips_zeros;
    real *panels; /* all of B, if it is packed already */
    int64_t row_shares, column_shares;
    real *destination; /* if set, C goes here, m x n, rather than to the epilogue */
} Product;

/* Takes finished strips of C, for one block of columns, through the epilogue. */
typedef struct {
    const Map *map;
    void *const *operands;
    Place places[MAX_PLACES];
} Epilogue;

static void begin_epilogue(Epilogue *epilogue, const Call *call, int64_t columns, Workspace *workspace)
{
    epilogue->map = ((const MatMul *)call->settings)->epilogue;
    epilogue->operands = call->operand + 1;
    map_begin(epilogue->map, epilogue->operands, epilogue->places, columns, workspace);
}

static void seek_strip(Epilogue *epilogue, int64_t top, int64_t left)
{
    map_seek(epilogue->map, epilogue->operands, epilogue->places, 1, (int64_t[]){left, top});
}

/* The matrices that the strip's epilogue will read or write. An updated one is among its operands twice. */
static void look_ahead_to_epilogue(Ahead *ahead, const Epilogue *epilogue, int64_t rows)
{
    for (const Place *place = epilogue->places + 1; place < epilogue->places + epilogue->map->operand_count; place++) {
        bool is_new = place->row_stride && place->column_stride == 1;
        for (const Place *earlier = epilogue->places + 1; earlier < place; earlier++)
            is_new &= earlier->data != place->data;
        if (is_new)
            look_ahead(ahead, place->data, place->row_stride, rows);
    }
}

static void finish_strip(Epilogue *epilogue, real *sums, int64_t rows, int64_t columns)
{
    epilogue->places[0] = (Place){sums, BLOCK_COLUMNS, 1};
    map_tile(epilogue->map, epilogue->places, rows, columns);
}

/* Read in place, a transposed A would touch a cache line for each step of depth, often all in the same cache set. */
static Matrix pack_transposed(Matrix a, int64_t rows, int64_t depth, real *packed)
{
    for (int64_t step = 0; step < depth; step++) {
        if (rows == PACKED_ROWS) /* a constant size is copied inline */
            memcpy(packed + step * PACKED_ROWS, a.data + step * a.column_stride, PACKED_ROWS * sizeof(real));
        else
            memcpy(packed + step * PACKED_ROWS, a.data + step * a.column_stride, rows * sizeof(real));
    }
    return (Matrix){packed, 1, PACKED_ROWS};
}

/* The size of the fewest equal blocks of at most `limit`, in whole units. */
static int64_t block_size(int64_t total, int64_t limit, int64_t unit)
{
    return divide_up(divide_up(total, divide_up(total, limit)), unit) * unit;
}

static void multiply_block(const Product *product, int64_t top, int64_t rows, int64_t left, int64_t columns,
                           Epilogue *epilogue, Workspace *workspace)
{
    const bool skips_zeros = product->skips_zeros && columns >= LANES;
    /* With so few rows, packing would cost more than it saves. A large B is then swept in thin slabs. */
    const bool is_in_place = rows <= FEW_ROWS && product->b.column_stride == 1 && !product->panels;
    const bool is_swept = is_in_place && !skips_zeros && product->k * product->n > CACHED_ELEMENTS;
    const int64_t first_packed = is_in_place ? columns / PANEL * PANEL : 0;
    const int64_t block_depth = block_size(product->k, is_swept ? SLAB_DEPTH : BLOCK_DEPTH, 1);
    for (int64_t front = 0; front < product->k; front += block_depth) {
        const int64_t depth = smaller(block_depth, product->k - front), behind = product->k - front - depth;
        Block b = {from_corner(product->b, front, left), depth, columns, first_packed, workspace->packed_panels, depth};
        if (product->panels)
            b = (Block){b.source, depth, columns, 0, product->panels + left * product->k + front * PANEL, product->k};
        else if (!skips_zeros)
            pack_panels(&b);

        Matrix packed_a = {0};
        for (int64_t row = 0; row < rows; row += STRIP_ROWS) {
            int64_t height = smaller(STRIP_ROWS, rows - row);
            Matrix a = from_corner(product->a, top + row, front);
            if (a.column_stride != 1) {
                if (row % PACKED_ROWS == 0)
                    packed_a = pack_transposed(a, smaller(PACKED_ROWS, rows - row), depth, workspace->packed_strips);
                a = from_corner(packed_a, row % PACKED_ROWS, 0);
            }
            Ahead ahead;
            ahead.count = 0;
            if (is_swept && row == 0 && behind)
                look_ahead(&ahead, from_corner(b.source, depth, 0).data, b.source.row_stride, smaller(depth, behind));
            if (!behind && !product->destination) {
                seek_strip(epilogue, top + row, left);
                if (product->m * product->n > CACHED_ELEMENTS)
                    look_ahead_to_epilogue(&ahead, epilogue, height);
            }
            real *sums = workspace->sums + (block_depth < product->k ? row * BLOCK_COLUMNS : 0);
            (skips_zeros ? multiply_strip_skipping_zeros : multiply_strip)(a, height, &b, &ahead, sums, front > 0);
            if (!behind && !product->destination)
                finish_strip(epilogue, sums, height, columns);
            for (int64_t line = 0; !behind && product->destination && line < height; line++)
                memcpy(product->destination + (top + row + line) * product->n + left, sums + line * BLOCK_COLUMNS,
                       columns * sizeof(real));
        }
    }
}

static bool is_worth_dots(const Product *product)
{
    enum { MIN_DEPTH = 16 * LANES };
    return product->m <= FEW_ROWS && product->k >= MIN_DEPTH && !product->panels && product->a.column_stride == 1 &&
           product->b.column_stride != 1;
}

static void multiply_block_by_dots(const Product *product, int64_t top, int64_t rows, int64_t left, int64_t columns,
                                   Epilogue *epilogue, Workspace *workspace)
{
    const Block b = {from_corner(product->b, 0, left), product->k, columns};
    multiply_by_dots(from_corner(product->a, top, 0), rows, &b, workspace->sums);
    for (int64_t row = 0; row < rows; row += STRIP_ROWS) {
        seek_strip(epilogue, top + row, left);
        finish_strip(epilogue, workspace->sums + row * BLOCK_COLUMNS, smaller(STRIP_ROWS, rows - row), columns);
    }
}

static void multiply_share(const Product *product, int64_t top, int64_t bottom, int64_t left, int64_t right,
                           Workspace *workspace)
{
    const int64_t block_columns = block_size(right - left, BLOCK_COLUMNS, PANEL);
    Epilogue epilogue;
    begin_epilogue(&epilogue, product->call, smaller(block_columns, right - left), workspace);
    /* Only partial sums that wait for the next block of depth limit the rows. */
    int64_t block_rows = product->k > BLOCK_DEPTH ? block_size(bottom - top, BLOCK_ROWS, STRIP_ROWS) : bottom - top;
    /* A shallow product's time goes into its epilogue, which is quickest along whole rows. */
    if (product->k <= SLAB_DEPTH && product->m * product->n > CACHED_ELEMENTS && product->b.column_stride == 1)
        block_rows = SHALLOW_ROWS;
    for (int64_t row = top; row < bottom; row += block_rows)
        for (int64_t column = left; column < right; column += block_columns)
            (is_worth_dots(product) ? multiply_block_by_dots : multiply_block)(
                product, row, smaller(block_rows, bottom - row), column, smaller(block_columns, right - column),
                &epilogue, workspace);
}

/* Where share `index` of `count` starts, in whole units. */
static int64_t share_start(int64_t total, int64_t unit, int64_t index, int64_t count)
{
    return smaller(total, divide_up(total, unit) * index / count * unit);
}

/* The job is an array of products with equal grids, and the shares count through all of them. */
static void multiply_shares(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Product *products = job;
    const int64_t rows = products->row_shares, columns = products->column_shares;
    for (int64_t share = begin; share < end; share++) {
        const Product *product = &products[share / (rows * columns)];
        int64_t down = share / columns % rows, across = share % columns;
        int64_t top = share_start(product->m, STRIP_ROWS, down, rows);
        int64_t bottom = share_start(product->m, STRIP_ROWS, down + 1, rows);
        int64_t unit = product->panels ? PANEL : LANES;
        int64_t left = share_start(product->n, unit, across, columns);
        int64_t right = share_start(product->n, unit, across + 1, columns);
        multiply_share(product, top, bottom, left, right, workspace);
    }
}

/* Picks the grid whose largest share is cheapest: its products, and its reading of A and packing of B. */
static void choose_shares(Product *product, int64_t threads)
{
    const int64_t row_cost = product->skips_zeros ? 80 : 8, column_cost = 16; /* finding the zeros is slow */
    int64_t strips = divide_up(product->m, STRIP_ROWS), vectors = divide_up(product->n, LANES), lowest = INT64_MAX;
    for (int64_t down = 1; down <= smaller(threads, strips); down++) {
        int64_t across = smaller(threads / down, vectors);
        int64_t rows = smaller(product->m, divide_up(strips, down) * STRIP_ROWS);
        int64_t columns = divide_up(vectors, across) * LANES;
        int64_t cost = rows * columns + row_cost * rows + column_cost * columns;
        if (cost < lowest) {
            lowest = cost;
            product->row_shares = down;
            product->column_shares = across;
        }
    }
}

/* Scanned images, bags of words and rectified units are mostly zeros. A sample is enough to tell, since a wrong
 * guess only costs time.
 */
static bool is_worth_skipping_zeros(const Product *product)
{
    enum { SAMPLES = 128, MAX_NONZERO = SAMPLES * 3 / 10, MIN_COLUMNS = 8 * LANES };
    int64_t elements = product->m * product->k, nonzero = 0;
    if (product->b.column_stride != 1 || product->n < MIN_COLUMNS || elements < 4 * SAMPLES)
        return false;
    /* A is contiguous either way round. Multiples of the golden ratio spread evenly over rows and columns alike. */
    for (uint32_t sample = 0; sample < SAMPLES; sample++)
        nonzero += product->a.data[(int64_t)(sample * 0x9E3779B9u * 0x1p-32 * elements)] != 0;
    return nonzero <= MAX_NONZERO;
}

static void add_halves(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Product *halves = job;
    const int64_t m = halves->m, n = halves->n;
    for (int64_t left = 0; left < n; left += BLOCK_COLUMNS) {
        int64_t columns = smaller(BLOCK_COLUMNS, n - left);
        Epilogue epilogue;
        begin_epilogue(&epilogue, halves->call, columns, workspace);
        for (int64_t top = begin * STRIP_ROWS; top < smaller(m, end * STRIP_ROWS); top += STRIP_ROWS) {
            int64_t rows = smaller(STRIP_ROWS, m - top);
            for (int64_t row = 0; row < rows; row++) {
                int64_t start = (top + row) * n + left;
                const real *first = halves[0].destination + start, *second = halves[1].destination + start;
                for (int64_t column = 0; column < columns; column++)
                    workspace->sums[row * BLOCK_COLUMNS + column] = first[column] + second[column];
            }
            seek_strip(&epilogue, top, left);
            finish_strip(&epilogue, workspace->sums, rows, columns);
        }
    }
}

/* With few samples and many weights, moving the weights between cores takes longer than the arithmetic. Cut in depth,
 * the product has each core read the rows of B that it will also update, and only the small halves of C move.
 */
static bool is_worth_halving(const Product *product)
{
    enum { MIN_WEIGHTS = 1 << 16 };
    return product->b.column_stride == 1 && product->k >= 4 * product->m &&
           product->k * product->n >= MIN_WEIGHTS && product->m * product->n <= PACKED_CAPACITY;
}

static void multiply_in_halves(const Product *product, int64_t threads)
{
    const Call *call = product->call;
    Product halves[2] = {*product};
    choose_shares(&halves[0], larger(1, threads / 2));
    halves[0].k = product->k / 2;
    halves[0].destination = call->workspace->halves;
    halves[1] = halves[0];
    halves[1].k = product->k - halves[0].k;
    halves[1].a = from_corner(product->a, 0, halves[0].k);
    halves[1].b = from_corner(product->b, halves[0].k, 0);
    halves[1].destination += PACKED_CAPACITY;
    team_run(call, multiply_shares, halves, 2 * halves->row_shares * halves->column_shares, threads);
    int64_t cost = 4 * product->m * product->n;
    team_run(call, add_halves, halves, divide_up(product->m, STRIP_ROWS), worthwhile_threads(call, cost));
}

static Product product_of(const Call *call)
{
    const MatMul *matmul = call->settings;
    return (Product){
        .call = call,
        .a = {call->operand[0], matmul->a_row_stride, matmul->a_column_stride},
        .b = {call->operand[1], matmul->b_row_stride, matmul->b_column_stride},
        .m = matmul->m * (matmul->m_is_per_frame ? call->frames : 1),
        .n = matmul->n,
        .k = matmul->k * (matmul->k_is_per_frame ? call->frames : 1),
    };
}

static int64_t threads_for(const Product *product)
{
    enum { PRODUCTS_PER_OPERATION = 8 }; /* the tile does this many while a map does one element */
    int64_t products = larger(product->m, STRIP_ROWS) * product->n * product->k;
    return worthwhile_threads(product->call, products / PRODUCTS_PER_OPERATION);
}

static void pack_shares(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Product *product = job;
    for (int64_t left = begin * PANEL; left < end * PANEL; left += BLOCK_COLUMNS) {
        int64_t columns = smaller(BLOCK_COLUMNS, smaller(end * PANEL, product->n) - left);
        pack_panels(&(Block){from_corner(product->b, 0, left), product->k, columns, 0,
                             product->panels + left * product->k, product->k});
    }
}

/* Each thread packs the columns that it will multiply at every step, so they stay in its own cache. */
void prepare_matmul(const Call *call)
{
    const MatMul *matmul = call->settings;
    if (matmul->prepared->is_filled)
        return;
    Product product = product_of(call);
    product.panels = matmul->prepared->data ? matmul->prepared->data : matmul->panels;
    team_run(call, pack_shares, &product, divide_up(product.n, PANEL), threads_for(&product));
}

EXPORT void kernel_matmul(const Call *call)
{
    Product product = product_of(call);
    int64_t threads = threads_for(&product);
    product.skips_zeros = !call->is_prepared && is_worth_skipping_zeros(&product);
    if (call->is_prepared) {
        const MatMul *matmul = call->settings;
        product.panels = matmul->prepared->data ? matmul->prepared->data : matmul->panels;
        product.column_shares = smaller(threads, divide_up(product.n, PANEL));
        product.row_shares = smaller(threads / product.column_shares, divide_up(product.m, STRIP_ROWS));
        team_run(call, multiply_shares, &product, product.row_shares * product.column_shares, threads);
    } else if (is_worth_halving(&product)) {
        multiply_in_halves(&product, threads);
    } else {
        choose_shares(&product, threads);
        team_run(call, multiply_shares, &product, product.row_shares * product.column_shares, threads);
    }
}
