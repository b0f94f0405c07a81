/* A map is a list of steps, each a vectorised formula, run on one cache-sized tile after another. */
#ifndef CNTKLITE_MAP_H
#define CNTKLITE_MAP_H

#include "kernels.h"

/* A tile of an operand, or a register. Strides are in elements. */
typedef struct {
    real *data;
    int64_t row_stride, column_stride;
} Place;

typedef struct Step Step;
struct Step {
    void (*run)(const Step *step, const Place *places, int64_t rows, int64_t columns);
    int64_t target, source[3]; /* index the places: the operands, then the registers */
};

typedef struct {
    int64_t operand_count, output_count; /* the outputs are the last operands */
    int64_t register_count;
    int64_t scalar_count; /* the first steps spread scalars over the first registers, and run only once */
    int64_t step_count;
    const Step *steps;
    int64_t rank;            /* at least 2: columns, rows, and then any outer dimensions */
    int64_t frame_dimension; /* the one whose size is per frame */
    const int64_t *sizes;
    const int64_t *strides; /* for each operand, one for each dimension */
} Map;

enum { MAX_PLACES = MAX_OPERANDS + MAX_REGISTERS };

/* Sets up the places for tiles of at most `columns`. */
void map_begin(const Map *map, void *const *operands, Place *places, int64_t columns, Workspace *workspace);

/* Points the operands from `first_operand` on at a tile's corner, which has an index for each dimension. */
void map_seek(const Map *map, void *const *operands, Place *places, int64_t first_operand, const int64_t *corner);

void map_tile(const Map *map, const Place *places, int64_t rows, int64_t columns);

#endif
