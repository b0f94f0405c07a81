/* The matrix product, row-major here: C (m x n) = A (m x k) B (k x n), with A and B of any strides.
 *
 * matmul.c chooses a method and cuts the work into items, and matmul_items.c does them. The order in which an element's
 * terms are added depends only on the shapes, so neither the number of threads nor packed weights can change a result.
 */
#ifndef CNTKLITE_MATMUL_H
#define CNTKLITE_MATMUL_H

#include <stddef.h>

#include "map.h"
#include "strips.h"
#include "team.h"

enum {
    GROUP_STRIPS = 8,                 /* of a transposed A are packed at a time: whole cache lines of it */
    MAX_BLOCK_STRIPS = 64 * GROUP_STRIPS, /* a word has a bit for each group */
};

/* How a product gets at B. */
typedef enum {
    PACKING,        /* each thread packs a block at a time */
    PACKED,         /* all of it is in panels already */
    IN_PLACE,       /* with so few rows, packing would cost more than it saves */
    SWEEPING,       /* the same in thin slabs, which reads a large B in the order of its memory */
    SKIPPING_ZEROS, /* of A */
    BY_DOTS,        /* with the columns of a transposed B */
} Method;

/* An item is a strip of A times a block of B. If B has several blocks in depth, it is all strips of a block of rows
 * times all of those. Items are numbered by half, block of rows, block of columns and strip.
 */
typedef struct {
    const Call *call;
    const Map *epilogue; /* its first operand is C, and the others follow A and B among the call's */
    Matrix a, b;
    int64_t m, n, k;
    Method method;
    bool fetches_a, fetches_b, fetches_operands; /* whether these are likely to lie beyond a core's own caches */
    bool refetches_a;                            /* whether a block of A is gone again before its next use */
    real *panels;
    real *halves; /* if set, the sums of each half of the depth go here, m x n, rather than to the epilogue */
    int64_t row_blocks, block_strips, block_columns, block_depth, item_strips;
    int64_t shares;
    Backlog *backlog; /* without one, each thread keeps to its own share */
} Product;

/* The rows that a panel has room for. An odd number keeps panels out of each other's cache sets. */
static inline int64_t room_in_panel(int64_t depth) { return depth | 1; }

static inline real *panel_of(const Product *product, int64_t column)
{
    return product->panels + column * room_in_panel(product->k);
}

/* The first item of a share. All shares have about the same arithmetic. */
int64_t first_item(const Product *product, int64_t share);

/* Two tasks whose job is a Product. The first is over its shares, and the second over strips of its halves. */
void multiply_shares(const void *job, int64_t begin, int64_t end, Workspace *workspace);
void add_halves(const void *job, int64_t begin, int64_t end, Workspace *workspace);

#endif
