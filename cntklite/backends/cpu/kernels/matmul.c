/* Chooses how to do a matrix product, and how to share it out. */
#include "matmul.h"

enum {
    FEW_ROWS = 2 * STRIP_ROWS,
    SLAB_DEPTH = 8,
    BLOCK_ELEMENTS = (320 << 10) / sizeof(real),  /* of B, which then stays in the second-level cache */
    CACHED_ELEMENTS = (512 << 10) / sizeof(real), /* a larger matrix comes from beyond a core's own caches */
    DEEP_BLOCK = BLOCK_ELEMENTS / BLOCK_COLUMNS,  /* the depth of a block that has all its columns */
};
_Static_assert(BLOCK_ELEMENTS + BLOCK_COLUMNS <= (int)PACKED_CAPACITY, "a block of B must fit the workspace");
_Static_assert(DEEP_BLOCK <= (int)MAX_DEPTH_OF_TERMS, "a row's terms must fit their list");

typedef struct {
    int64_t m, n, k;
    int64_t m_is_per_frame, k_is_per_frame;
    int64_t a_row_stride, a_column_stride, b_row_stride, b_column_stride;
    int64_t is_b_updated; /* by this Program */
    const Map *epilogue;
    const Prepared *prepared; /* all of B in panels, to last from run to run; NULL if that is not worth it */
} MatMul;

static Product product_of(const Call *call)
{
    const MatMul *matmul = call->settings;
    return (Product){
        .call = call,
        .epilogue = matmul->epilogue,
        .a = {call->operand[0], matmul->a_row_stride, matmul->a_column_stride},
        .b = {call->operand[1], matmul->b_row_stride, matmul->b_column_stride},
        .m = matmul->m * (matmul->m_is_per_frame ? call->frames : 1),
        .n = matmul->n,
        .k = matmul->k * (matmul->k_is_per_frame ? call->frames : 1),
        .panels = matmul->prepared ? matmul->prepared->data : NULL,
    };
}

static int64_t size_of_b(const Product *product) { return product->k * product->n; }

static int64_t threads_for(const Product *product)
{
    enum {
        PRODUCTS_PER_OPERATION = 8, /* the tile does this many while a map does one element */
        DEPTH_OF_EPILOGUE = 16,     /* it takes about as long as so many terms */
    };
    /* A low or narrow tile takes about as long as a larger one. */
    const int64_t rows = product->method == SKIPPING_ZEROS ? product->m : larger(product->m, STRIP_ROWS);
    const int64_t products = rows * larger(product->n, 2 * LANES) * (product->k + DEPTH_OF_EPILOGUE);
    return worthwhile_threads(product->call, products / PRODUCTS_PER_OPERATION);
}

/* Scanned images, bags of words and rectified units are mostly zeros. A sample is enough to tell, since a wrong
 * guess only costs time.
 */
static bool is_worth_skipping_zeros(const Product *product)
{
    enum { SAMPLES = 128, MAX_NONZERO = SAMPLES * 3 / 10, MIN_COLUMNS = 8 * LANES, FIRST_SAMPLES = 12 };
    int64_t elements = product->m * product->k, nonzero = 0;
    if (product->b.column_stride != 1 || product->n < MIN_COLUMNS || elements < 4 * SAMPLES)
        return false;
    /* A is contiguous either way round. Multiples of the golden ratio spread evenly over rows and columns alike. */
    for (uint32_t sample = 0; sample < SAMPLES; sample++) {
        if (sample == FIRST_SAMPLES && nonzero == FIRST_SAMPLES)
            return false;
        nonzero += product->a.data[(int64_t)(sample * 0x9E3779B9u * 0x1p-32 * elements)] != 0;
    }
    return nonzero <= MAX_NONZERO;
}

static Method method_for(const Product *product)
{
    enum { MIN_DEPTH_FOR_DOTS = 16 * LANES };
    if (is_worth_skipping_zeros(product))
        return SKIPPING_ZEROS;
    if (product->panels)
        return PACKED;
    if (product->b.column_stride != 1) {
        /* In a loop, the rows depend on how the threads have parted the sequences, which must not change the result. */
        const bool is_worth_dots = (product->m <= FEW_ROWS || product->call->steps) && product->k >= MIN_DEPTH_FOR_DOTS;
        return is_worth_dots && product->a.column_stride == 1 ? BY_DOTS : PACKING;
    }
    if (product->m <= FEW_ROWS)
        return size_of_b(product) > CACHED_ELEMENTS ? SWEEPING : IN_PLACE;
    return product->k <= SLAB_DEPTH ? IN_PLACE : PACKING;
}

/* With few samples and many weights, moving the weights between cores takes longer than the arithmetic. Cut in depth,
 * the product has each core read the rows of B that it will also update, and only the small halves of C move.
 */
static bool is_worth_halving(const Product *product)
{
    enum { MIN_WEIGHTS = 1 << 16 };
    const MatMul *matmul = product->call->settings;
    return matmul->is_b_updated && !product->call->steps && product->b.column_stride == 1 &&
           product->k >= 4 * product->m && size_of_b(product) >= MIN_WEIGHTS && product->m * product->n <= PACKED_CAPACITY;
}

/* Into how many parts the threads should cut the rows, so that each reads the least of A and B. */
static int64_t row_shares_for(const Product *product, int64_t threads)
{
    /* Finding the zeros is slow, and so is packing B where A can be read in place. */
    const bool packs_only_b = product->method == PACKING && product->a.column_stride == 1;
    const int64_t row_cost = product->method == SKIPPING_ZEROS ? 16 : packs_only_b ? 1 : 3;
    const int64_t strips = divide_up(product->m, STRIP_ROWS), panels = divide_up(product->n, PANEL);
    int64_t best = 1, lowest = INT64_MAX;
    for (int64_t down = 1; down <= smaller(threads, strips); down++) {
        const int64_t rows = divide_up(product->m, down);
        const int64_t columns = divide_up(panels, threads / down) * PANEL;
        const int64_t cost = product->m * (row_cost * rows + columns) + rows * columns * product->m / 16;
        if (cost < lowest) {
            lowest = cost;
            best = down;
        }
    }
    return best;
}

/* The size of the fewest equal blocks of at most `limit`, whose number is a multiple of `count`. */
static int64_t block_size(int64_t total, int64_t limit, int64_t count)
{
    return divide_up(total, divide_up(larger(1, total), limit * count) * count);
}

static void cut_into_items(Product *product, int64_t threads)
{
    enum { MANY_STRIPS = 4, TILE_PANELS = TILE_COLUMNS / PANEL };
    const Method method = product->method;
    const int64_t depth = product->halves ? divide_up(product->k, 2) : product->k;
    const int64_t deepest = method == SWEEPING         ? SLAB_DEPTH
                            : method == SKIPPING_ZEROS ? MAX_DEPTH_OF_TERMS
                                                       : MAX_DEPTH;
    const bool is_deep = depth > deepest || method == BY_DOTS;
    product->block_depth = larger(1, is_deep ? block_size(depth, smaller(deepest, DEEP_BLOCK), 1) : depth);

    /* A block of rows is limited by the packed strips, and by the partial sums that wait for the next block of depth. */
    int64_t most_strips = smaller(MAX_BLOCK_STRIPS, STRIPS_CAPACITY / packed_strip_size(product->block_depth));
    if (is_deep)
        most_strips = smaller(most_strips, PACKED_CAPACITY / (STRIP_ROWS * BLOCK_COLUMNS));
    if (depth <= SLAB_DEPTH && method == IN_PLACE) /* the time goes into the epilogue, which is quickest along rows */
        most_strips = 1;
    const int64_t strips = divide_up(product->m, STRIP_ROWS);
    product->block_strips = block_size(strips, most_strips, row_shares_for(product, threads));
    product->row_blocks = divide_up(strips, product->block_strips);
    product->item_strips = is_deep ? product->block_strips : 1;

    const int64_t panels = divide_up(product->n, PANEL), column_shares = divide_up(threads, product->row_blocks);
    int64_t most_panels = BLOCK_COLUMNS / PANEL;
    if (method == PACKING || (method == PACKED && product->block_strips > 1)) {
        const int64_t tiles = BLOCK_ELEMENTS / (product->block_depth * TILE_COLUMNS);
        most_panels = smaller(most_panels, larger(1, tiles) * TILE_PANELS);
    }
    int64_t block_panels = block_size(panels, most_panels, column_shares);
    const int64_t in_whole_tiles = divide_up(block_panels, TILE_PANELS) * TILE_PANELS;
    const bool can_be_shared = product->block_strips / product->item_strips >= MANY_STRIPS; /* by two threads */
    if (can_be_shared && panels % in_whole_tiles != 1) /* a last block of one panel would be slow */
        block_panels = in_whole_tiles;
    product->block_columns = block_panels * PANEL;
}

static void choose_what_to_fetch(Product *product)
{
    const bool has_strips = product->block_strips > 2, is_b_large = size_of_b(product) > CACHED_ELEMENTS;
    const bool skips_zeros = product->method == SKIPPING_ZEROS; /* that fetches rows of A, and keeps the caches busy */
    product->fetches_a = has_strips && product->m * product->k > CACHED_ELEMENTS / 16 &&
                         !(skips_zeros && product->a.column_stride == 1);
    product->refetches_a = product->block_strips * STRIP_ROWS * product->k > CACHED_ELEMENTS * 2 / 3;
    product->fetches_b = product->method == SWEEPING || (has_strips && is_b_large && !skips_zeros);
    const int64_t most_left_alone = skips_zeros ? product->shares * CACHED_ELEMENTS : CACHED_ELEMENTS / 8;
    product->fetches_operands = !product->halves && product->m * product->n > most_left_alone;
}

/* Each thread packs about the columns that it will multiply, so they stay in its own cache. */
static void pack_shares(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Product *product = job;
    const int64_t right = smaller(end * PANEL, product->n);
    for (int64_t left = begin * PANEL; left < right; left += BLOCK_COLUMNS)
        pack_panels(&(Block){from_corner(product->b, 0, left), product->k, smaller(BLOCK_COLUMNS, right - left), 0,
                             panel_of(product, left), room_in_panel(product->k)});
}

/* Cores may differ in speed, as when one is shared. In a long product, the quicker ones take over from the others. */
static void share_with_backlog(Product *product)
{
    enum { PRODUCTS_WORTH_TAKING = 1 << 21 };
    Backlog backlog;
    const int64_t item_products = product->m * size_of_b(product) / first_item(product, product->shares);
    begin_backlog(&backlog, product->shares, divide_up(PRODUCTS_WORTH_TAKING, item_products));
    for (int64_t share = 0; share < product->shares; share++)
        assign_items(&backlog, share, first_item(product, share), first_item(product, share + 1));
    product->backlog = &backlog;
    team_run(product->call, multiply_shares, product, product->shares, product->shares);
}

EXPORT void kernel_matmul(const Call *call)
{
    enum { LONG_PRODUCTS = 1 << 23 };
    Product product = product_of(call);
    product.method = method_for(&product);
    product.shares = threads_for(&product);
    if (product.panels && !((const MatMul *)call->settings)->prepared->is_filled)
        team_run(call, pack_shares, &product, divide_up(product.n, PANEL), product.shares);
    product.halves = is_worth_halving(&product) ? call->workspace->halves : NULL;
    cut_into_items(&product, product.halves ? larger(1, product.shares / 2) : product.shares);
    choose_what_to_fetch(&product);

    const bool is_long = product.m * size_of_b(&product) >= product.shares * LONG_PRODUCTS;
    if (is_long && product.shares > 1 && product.method != SKIPPING_ZEROS)
        share_with_backlog(&product);
    else
        team_run(call, multiply_shares, &product, product.shares, product.shares);
    if (product.halves) {
        const int64_t threads = worthwhile_threads(call, 4 * product.m * product.n);
        team_run(call, add_halves, &product, divide_up(product.m, STRIP_ROWS), threads);
    }
}
