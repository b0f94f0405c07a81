/* The inner loops of a product in a loop: a few rows of A times a few panels of B, each of them one vector wide. */
#ifndef CNTKLITE_STEP_TILES_H
#define CNTKLITE_STEP_TILES_H

#include "vectors.h"

enum { TILE_ROWS = 6, TILE_PANELS = 4 };

/* With 16 registers, only a low tile has room for all the panels. */
#define MOST_PANELS(rows) ((rows) <= 2 ? TILE_PANELS : VECTOR_REGISTERS / 8)

/* Columns of a matrix that are one vector wide, and may lie anywhere. */
typedef struct {
    real *const *tops;
    int64_t row_stride;
} Panels;

/* to = from + a b, over the steps of depth from `front` to `back`, of which there is one at least. */
typedef struct {
    const real *a;
    int64_t a_stride, front, back;
    Panels b, from, to;
} Terms;

/* By its rows and its panels, both less 1. */
extern void (*const step_tiles[TILE_ROWS][TILE_PANELS])(const Terms *terms, int64_t first_row, int64_t first_panel);

#endif
