/* One strip of A after another meets a block of B. Once a strip of C is complete the epilogue takes it, while it is
 * still in the first-level cache. Meanwhile, what the next strips need is fetched.
 */
#include <string.h>

#include "matmul.h"
#include "squares.h"

_Static_assert(STRIP_ROWS * BLOCK_COLUMNS <= (int)TILE_CAPACITY, "a strip of C must fit a map's registers");

typedef struct {
    int64_t front, back;  /* in depth */
    int64_t left, columns;
    int64_t first_strip;  /* of its block of rows */
    int64_t strip;        /* within that block */
} Item;

/* One thread's progress through a product. */
typedef struct {
    const Product *product;
    Workspace *workspace;
    int64_t b_front, b_left;        /* the block of B that is in the workspace */
    int64_t a_front, a_first_strip; /* the block of A, and which of its groups are there */
    uint64_t a_groups;
    int64_t first_strip, first_left; /* the block of rows at hand, and the columns with which the thread began it */
    void *operands[MAX_OPERANDS];
    Place places[MAX_PLACES];
    Ahead ahead;
} Worker;

static void begin_work(Worker *worker, const Product *product, Workspace *workspace)
{
    worker->product = product;
    worker->workspace = workspace;
    worker->b_front = worker->a_front = worker->first_strip = -1;
    worker->ahead.count = 0;
    for (int64_t index = 0; index < product->epilogue->operand_count; index++)
        worker->operands[index] = product->call->operand[1 + index];
    map_begin(product->epilogue, worker->operands, worker->places, smaller(product->block_columns, product->n), workspace);
}

static int64_t half_count(const Product *product) { return product->halves ? 2 : 1; }

/* Strips are equally high but for one row, since a low one would be slow. */
static int64_t top_of(const Product *product, int64_t strip)
{
    return product->m * strip / (product->row_blocks * product->block_strips);
}

int64_t first_item(const Product *product, int64_t share)
{
    const int64_t items = product->block_strips / product->item_strips, panels = divide_up(product->n, PANEL);
    const int64_t block_panels = product->block_columns / PANEL;
    const int64_t work_before = half_count(product) * product->row_blocks * panels * items * share / product->shares;
    const int64_t row_block = work_before / (panels * items), rest = work_before % (panels * items);
    const int64_t block = rest / (block_panels * items), width = smaller(block_panels, panels - block * block_panels);
    const int64_t within = (rest - block * block_panels * items + width / 2) / width;
    return (row_block * divide_up(panels, block_panels) + block) * items + within;
}

static Item item_at(const Product *product, int64_t index)
{
    const int64_t items = product->block_strips / product->item_strips;
    const int64_t blocks = divide_up(product->n, product->block_columns), row_block = index / (items * blocks);
    const int64_t left = index / items % blocks * product->block_columns;
    const bool is_second_half = row_block >= product->row_blocks;
    return (Item){
        .front = is_second_half ? product->k / 2 : 0,
        .back = product->halves && !is_second_half ? product->k / 2 : product->k,
        .left = left,
        .columns = smaller(product->block_columns, product->n - left),
        .first_strip = (is_second_half ? row_block - product->row_blocks : row_block) * product->block_strips,
        .strip = index % items,
    };
}

/* Read in place, a transposed A would touch a cache line for each step of depth, often all in the same cache set. */
static void pack_group(const Product *product, int64_t first_strip, int64_t strips, int64_t front, int64_t depth,
                       real *packed)
{
    const Matrix a = from_corner(product->a, 0, front);
    const int64_t pitch = packed_strip_size(depth);
    int64_t tops[GROUP_STRIPS + 1];
    for (int64_t strip = 0; strip <= strips; strip++)
        tops[strip] = top_of(product, first_strip + strip);
    if (product->method == SKIPPING_ZEROS) { /* zeros are found along rows */
        transpose(from_corner(a, tops[0], 0).data, a.column_stride, depth, tops[strips] - tops[0], packed, depth);
        return;
    }
    /* A whole vector is quicker to copy than a strip's rows, but must not reach past the end of A. */
    const int64_t safe_depth = larger(0, depth - divide_up(STRIP_COPY, a.column_stride));
    for (int64_t step = 0; step < safe_depth; step++)
        for (int64_t strip = 0; strip < strips; strip++)
            memcpy(packed + strip * pitch + step * STRIP_ROWS, from_corner(a, tops[strip], step).data,
                   STRIP_COPY * sizeof(real));
    for (int64_t step = safe_depth; step < depth; step++)
        for (int64_t strip = 0; strip < strips; strip++)
            for (int64_t row = tops[strip]; row < tops[strip + 1]; row++)
                packed[strip * pitch + step * STRIP_ROWS + row - tops[strip]] = *from_corner(a, row, step).data;
}

/* Returns a strip of a transposed A, which is packed along with its group if it is not yet. */
static Matrix packed_strip(Worker *worker, const Item *item, int64_t strip, int64_t front, int64_t depth)
{
    const Product *product = worker->product;
    if (worker->a_front != front || worker->a_first_strip != item->first_strip) {
        worker->a_front = front;
        worker->a_first_strip = item->first_strip;
        worker->a_groups = 0;
    }
    real *const packed = worker->workspace->packed_strips;
    const int64_t group = strip / GROUP_STRIPS, first = group * GROUP_STRIPS, next = first + GROUP_STRIPS;
    if (!(worker->a_groups >> group & 1))
        pack_group(product, item->first_strip + first, smaller(GROUP_STRIPS, product->block_strips - first), front, depth,
                   packed + first * packed_strip_size(depth));
    worker->a_groups |= UINT64_C(1) << group;
    if (product->fetches_a && next < product->block_strips && !(worker->a_groups >> group & 2)) {
        const int64_t begin = depth * (strip - first) / GROUP_STRIPS, end = depth * (strip - first + 1) / GROUP_STRIPS;
        look_ahead(&worker->ahead, from_corner(product->a, top_of(product, item->first_strip + next), front + begin).data,
                   product->a.column_stride, end - begin, GROUP_STRIPS * STRIP_ROWS);
    }
    if (product->method == SKIPPING_ZEROS) {
        const int64_t row = top_of(product, item->first_strip + strip) - top_of(product, item->first_strip + first);
        return (Matrix){packed + first * packed_strip_size(depth) + row * depth, depth, 1};
    }
    return (Matrix){packed + strip * packed_strip_size(depth), 1, STRIP_ROWS};
}

/* Returns a block of B, after packing whatever of it must be packed and is not yet. */
static Block block_of(Worker *worker, const Item *item, int64_t front, int64_t depth)
{
    const Product *product = worker->product;
    const int64_t left = item->left;
    Block b = {from_corner(product->b, front, left), depth, item->columns, 0, worker->workspace->packed_panels,
               room_in_panel(depth)};
    if (product->method == PACKED) {
        b.panels = panel_of(product, left) + front * PANEL;
        b.panel_depth = room_in_panel(product->k);
    } else if (product->method != SKIPPING_ZEROS) {
        if (product->method != PACKING)
            b.first_packed = item->columns / PANEL * PANEL;
        if (worker->b_front != front || worker->b_left != left)
            pack_panels(&b);
        worker->b_front = front;
        worker->b_left = left;
    }
    return b;
}

/* Asks for a strip's part of the block of B that comes after this one. */
static void look_ahead_in_b(Worker *worker, const Item *item, int64_t strip, int64_t front, int64_t depth)
{
    const Product *product = worker->product;
    int64_t left = item->left;
    front += depth;
    if (front == item->back) {
        front = item->front;
        left += item->columns;
    }
    depth = smaller(product->block_depth, item->back - front);
    const int64_t columns = smaller(product->block_columns, product->n - left), strips = product->block_strips;
    if (!columns)
        return;
    const bool is_transposed = product->method != PACKED && product->b.column_stride != 1;
    const int64_t lines = is_transposed ? columns : depth;
    const int64_t begin = lines * strip / strips, count = lines * (strip + 1) / strips - begin;
    const Matrix b = from_corner(product->b, front, left);
    if (product->method == PACKED)
        look_ahead(&worker->ahead, panel_of(product, left) + (front + begin) * PANEL, room_in_panel(product->k) * PANEL,
                   divide_up(columns, PANEL), count * PANEL);
    else if (is_transposed)
        look_ahead(&worker->ahead, from_corner(b, 0, begin).data, b.column_stride, count, depth);
    else
        look_ahead(&worker->ahead, from_corner(b, begin, 0).data, b.row_stride, count, columns);
}

static void seek_strip(Worker *worker, int64_t top, int64_t left)
{
    map_seek(worker->product->epilogue, worker->operands, worker->places, 1, (int64_t[]){left, top});
}

/* Asks for the matrices that a strip's epilogue will read or write. An updated one is among its operands twice. */
static void look_ahead_to_epilogue(Worker *worker, int64_t rows, int64_t columns)
{
    const Map *epilogue = worker->product->epilogue;
    const Place *const end = worker->places + epilogue->operand_count;
    for (const Place *place = worker->places + 1; place < end; place++) {
        bool is_last = place->row_stride && place->column_stride == 1;
        for (const Place *later = place + 1; later < end; later++)
            is_last &= later->data != place->data;
        if (!is_last)
            continue;
        if (place >= end - epilogue->output_count)
            look_ahead_to_write(&worker->ahead, place->data, place->row_stride, rows, columns);
        else
            look_ahead(&worker->ahead, place->data, place->row_stride, rows, columns);
    }
}

/* The epilogue's other operands must be at the strip already. */
static void finish_strip(Worker *worker, real *sums, int64_t rows, int64_t columns)
{
    worker->places[0] = (Place){sums, BLOCK_COLUMNS, 1};
    map_tile(worker->product->epilogue, worker->places, rows, columns);
}

static void keep_half(const Product *product, const Item *item, const real *sums, int64_t top, int64_t rows)
{
    real *half = product->halves + (item->front ? PACKED_CAPACITY : 0);
    for (int64_t row = 0; row < rows; row++)
        memcpy(half + (top + row) * product->n + item->left, sums + row * BLOCK_COLUMNS, item->columns * sizeof(real));
}

/* Adds one block of depth to a strip of C. */
static void advance_strip(Worker *worker, const Item *item, int64_t strip, int64_t front, int64_t depth)
{
    const Product *product = worker->product;
    const int64_t top = top_of(product, item->first_strip + strip), bottom = top_of(product, item->first_strip + strip + 1);
    const bool is_complete = front + depth == item->back;
    const bool is_a_far = product->fetches_a && (product->refetches_a || item->left == worker->first_left);
    Matrix a = from_corner(product->a, top, front);
    if (a.column_stride != 1)
        a = packed_strip(worker, item, strip, front, depth);
    else if (is_a_far && strip + 1 < product->block_strips)
        look_ahead(&worker->ahead, from_corner(product->a, bottom, front).data, a.row_stride, STRIP_ROWS, depth);
    if (is_complete && !product->halves)
        seek_strip(worker, top, item->left);
    if (is_complete && product->fetches_operands)
        look_ahead_to_epilogue(worker, bottom - top, item->columns);
    if (product->fetches_b)
        look_ahead_in_b(worker, item, strip, front, depth);

    real *const sums = worker->workspace->sums + (strip - item->strip) * STRIP_ROWS * BLOCK_COLUMNS;
    spread_out(&worker->ahead, depth * item->columns);
    const Block b = block_of(worker, item, front, depth);
    (product->method == SKIPPING_ZEROS ? multiply_strip_skipping_zeros : multiply_strip)(
        a, bottom - top, &b, &worker->ahead, sums, front > item->front);
    fetch_the_rest(&worker->ahead);
    if (is_complete && product->halves)
        keep_half(product, item, sums, top, bottom - top);
    else if (is_complete)
        finish_strip(worker, sums, bottom - top, item->columns);
}

static void multiply_item_by_dots(Worker *worker, const Item *item)
{
    const Product *product = worker->product;
    const int64_t top = top_of(product, item->first_strip);
    const int64_t rows = top_of(product, item->first_strip + product->block_strips) - top;
    const Block b = {from_corner(product->b, 0, item->left), product->k, item->columns};
    real *const sums = worker->workspace->sums;
    multiply_by_dots(from_corner(product->a, top, 0), rows, &b, sums);
    for (int64_t row = 0; row < rows; row += STRIP_ROWS) {
        seek_strip(worker, top + row, item->left);
        finish_strip(worker, sums + row * BLOCK_COLUMNS, smaller(STRIP_ROWS, rows - row), b.columns);
    }
}

static void multiply_item(Worker *worker, int64_t index)
{
    const Product *product = worker->product;
    const Item item = item_at(product, index);
    if (product->method == BY_DOTS) {
        multiply_item_by_dots(worker, &item);
        return;
    }
    if (worker->first_strip != item.first_strip) {
        worker->first_strip = item.first_strip;
        worker->first_left = item.left;
    }
    int64_t front = item.front;
    do { /* a depth of 0 gives zeros */
        const int64_t depth = smaller(product->block_depth, item.back - front);
        for (int64_t strip = item.strip; strip < item.strip + product->item_strips; strip++)
            advance_strip(worker, &item, strip, front, depth);
        front += depth;
    } while (front < item.back);
}

void multiply_shares(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Product *product = job;
    Worker worker;
    begin_work(&worker, product, workspace);
    if (product->backlog) {
        for (int64_t share = begin; share < end; share++)
            for (int64_t index; (index = next_item(product->backlog, share)) != NO_ITEM;)
                multiply_item(&worker, index);
    } else {
        const int64_t last = first_item(product, end);
        for (int64_t index = first_item(product, begin); index < last; index++)
            multiply_item(&worker, index);
    }
}

void add_halves(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Product *product = job;
    const int64_t m = product->m, n = product->n;
    Worker worker;
    begin_work(&worker, product, workspace);
    for (int64_t top = begin * STRIP_ROWS; top < smaller(m, end * STRIP_ROWS); top += STRIP_ROWS) {
        for (int64_t left = 0; left < n; left += product->block_columns) {
            const int64_t rows = smaller(STRIP_ROWS, m - top), columns = smaller(product->block_columns, n - left);
            for (int64_t row = 0; row < rows; row++) {
                const real *first = product->halves + (top + row) * n + left, *second = first + PACKED_CAPACITY;
                for (int64_t column = 0; column < columns; column++)
                    workspace->sums[row * BLOCK_COLUMNS + column] = first[column] + second[column];
            }
            seek_strip(&worker, top, left);
            finish_strip(&worker, workspace->sums, rows, columns);
        }
    }
}
