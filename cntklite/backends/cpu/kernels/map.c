#include "map.h"

#include "ahead.h"
#include "fast_math.h"
#include "squares.h"
#include "team.h"

enum { TILE_ELEMENTS = 1024 };

ALWAYS_INLINE real *row_of(Place place, int64_t row) { return place.data + row * place.row_stride; }

/* Where there are masks, a row's last few columns go as one vector. */
#define FOR_TILE(columns, value_of)                                                               \
    for (int64_t row = 0; row < rows; row++) {                                                    \
        real *results = row_of(target, row);                                                      \
        const real *as = row_of(first, row), *bs = row_of(second, row), *cs = row_of(third, row); \
        const int64_t whole = HAS_MASKS ? (columns) & -LANES : (columns);                         \
        const int rest = (int)((columns) - whole);                                                \
        _Pragma("omp simd") for (int64_t column = 0; column < whole; column++)                    \
            results[column] = value_of(as[column], bs[column], cs[column]);                       \
        if (!rest)                                                                                \
            continue;                                                                             \
        results += whole, as += whole, bs += whole, cs += whole;                                  \
        _Pragma("omp simd") for (int lane = 0; lane < LANES; lane++)                              \
            if (lane < rest)                                                                      \
                results[lane] = value_of(as[lane], bs[lane], cs[lane]);                           \
    }

/* A formula needs adjacent columns. Its target may be one of its sources, but never overlaps one otherwise.
 * Starting a row costs more than a short row does, so rows are joined, or else may have a length that is constant.
 */
#define FORMULA(name, expression)                                                                    \
    ALWAYS_INLINE real value_of_##name(real a, real b, real c) { return (expression); }              \
    EXPORT void formula_##name(const Step *step, const Place *places, int64_t rows, int64_t columns) \
    {                                                                                                \
        const Place target = places[step->target], first = places[step->source[0]],                  \
                    second = places[step->source[1]], third = places[step->source[2]];               \
        if (target.row_stride == columns && first.row_stride == columns &&                           \
            second.row_stride == columns && third.row_stride == columns)                             \
            columns *= rows, rows = 1;                                                               \
        if (columns == 2 * LANES)                                                                    \
            FOR_TILE(2 * LANES, value_of_##name)                                                     \
        else                                                                                         \
            FOR_TILE(columns, value_of_##name)                                                       \
    }
#include "../../shared/formulas.h"

typedef struct {
    real gain, momentum;
    const real *gradients, *velocities, *weights;
    real *new_velocities, *new_weights;
} Descent;

ALWAYS_INLINE void descend(const Descent *row, int64_t column, int64_t count)
{
    const vector kept = row->momentum * load_some(row->velocities + column, count);
    const vector velocity = kept + load_some(row->gradients + column, count) * row->gain;
    const vector weights = load_some(row->weights + column, count) - velocity;
    store_some(row->new_velocities + column, count, velocity);
    store_some(row->new_weights + column, count, weights);
}

/* Does this step and the next two, which are `weights - (momentum * velocities + gradients * gain)`, in one pass.
 * The weights and the velocities come from afar, so the waits for them had better overlap.
 */
EXPORT void step_with_momentum(const Step *step, const Place *places, int64_t rows, int64_t columns)
{
    for (int64_t index = 0; index < rows; index++) {
        const Descent row = {
            .gain = *places[step[0].source[1]].data,
            .momentum = *places[step[1].source[0]].data,
            .gradients = row_of(places[step[0].source[0]], index),
            .velocities = row_of(places[step[1].source[1]], index),
            .weights = row_of(places[step[2].source[0]], index),
            .new_velocities = row_of(places[step[1].target], index),
            .new_weights = row_of(places[step[2].target], index),
        };
        /* A store across two cache lines is slow. */
        int64_t column = HAS_MASKS && columns >= 4 * LANES ? -(uintptr_t)row.new_weights / sizeof(real) % LANES : 0;
        if (column)
            descend(&row, 0, column);
        for (; column + LANES <= columns; column += LANES)
            descend(&row, column, LANES);
        if (column < columns)
            descend(&row, column, columns - column);
    }
}

/* Stands for a step that an earlier one has done. */
EXPORT void step_done(const Step *step, const Place *places, int64_t rows, int64_t columns) {}

/* Moves a tile between a register and an operand whose columns are not adjacent. */
EXPORT void strided_copy(const Step *step, const Place *places, int64_t rows, int64_t columns)
{
    const Place target = places[step->target], source = places[step->source[0]];
    if (source.row_stride == 1 && target.column_stride == 1 && source.column_stride) {
        transpose(source.data, source.column_stride, columns, rows, target.data, target.row_stride);
        return;
    }
    if (source.column_stride == 1 && target.row_stride == 1) {
        transpose(source.data, source.row_stride, rows, columns, target.data, target.column_stride);
        return;
    }
    if (columns < SIDE && source.column_stride) {
        for (int64_t column = 0; column < columns; column++)
            UNROLLED for (int64_t row = 0; row < rows; row++)
                target.data[row * target.row_stride + column * target.column_stride] =
                    source.data[row * source.row_stride + column * source.column_stride];
        return;
    }
    for (int64_t row = 0; row < rows; row++) {
        real *to = target.data + row * target.row_stride;
        const real *from = source.data + row * source.row_stride;
        if (source.column_stride == 0 && target.column_stride == 1) {
            const real value = *from;
            for (int64_t column = 0; column < columns; column++)
                to[column] = value;
        } else {
            for (int64_t column = 0; column < columns; column++)
                to[column * target.column_stride] = from[column * source.column_stride];
        }
    }
}

void map_begin(const Map *map, void *const *operands, Place *places, int64_t columns, Workspace *workspace)
{
    for (int64_t index = 0; index < map->operand_count; index++) {
        const int64_t *strides = map->strides + index * map->rank;
        places[index] = (Place){operands[index], strides[1], strides[0]};
    }
    for (int64_t index = 0; index < map->register_count; index++) {
        int64_t row_stride = index < map->scalar_count ? 0 : columns;
        places[map->operand_count + index] = (Place){workspace->registers[index], row_stride, 1};
    }
    for (const Step *step = map->steps; step < map->steps + map->scalar_count; step++)
        step->run(step, places, 1, columns);
}

static real *element_at(const Map *map, void *const *operands, int64_t index, const int64_t *corner)
{
    int64_t offset = 0;
    for (int64_t dimension = 0; dimension < map->rank; dimension++)
        offset += corner[dimension] * map->strides[index * map->rank + dimension];
    return (real *)operands[index] + offset;
}

void map_seek(const Map *map, void *const *operands, Place *places, int64_t first_operand, const int64_t *corner)
{
    for (int64_t index = first_operand; index < map->operand_count; index++)
        places[index].data = element_at(map, operands, index, corner);
}

void map_tile(const Map *map, const Place *places, int64_t rows, int64_t columns)
{
    for (const Step *step = map->steps + map->scalar_count; step < map->steps + map->step_count; step++)
        step->run(step, places, rows, columns);
}

typedef struct {
    const Call *call;
    int64_t size[MAX_RANK], tile_size[MAX_RANK], tile_count[MAX_RANK];
    bool is_large; /* then its operands are unlikely to be in this core's caches */
} Tiling;

/* Some of a map's operands. */
typedef struct {
    int64_t count, indices[MAX_OPERANDS];
} Choice;

/* Whether an operand is the same row in every tile, such as a value for each channel. */
static bool is_repeated_row(const Tiling *tiling, const int64_t *strides, int64_t rank)
{
    for (int64_t dimension = 1; dimension < rank; dimension++)
        if (strides[dimension])
            return false;
    return strides[0] == 1 && tiling->tile_count[0] == 1;
}

/* Writes a row out for a whole tile, so that formulas can join the rows. */
static Place repeated(const real *row, const Tiling *tiling, real *copies)
{
    const int64_t columns = tiling->tile_size[0];
    for (int64_t top = 0; top < tiling->tile_size[1] * columns; top += columns)
        for (int64_t column = 0; column < columns; column++)
            copies[top + column] = row[column];
    return (Place){copies, columns, 1};
}

/* Like map_tile, but before each step it asks for a part of the next tile. Otherwise only the first step that reads an
 * operand would keep the memory busy, and it would do nothing else.
 */
static void map_tile_looking_ahead(const Map *map, const Place *places, int64_t rows, int64_t columns, const Choice *streams)
{
    const int64_t size = rows * columns, part = divide_up(size, map->step_count - map->scalar_count);
    int64_t ahead = size;
    for (const Step *step = map->steps + map->scalar_count; step < map->steps + map->step_count; step++) {
        for (const int64_t end = smaller(ahead + part, 2 * size); ahead < end; ahead += LINE)
            for (int64_t k = 0; k < streams->count; k++)
                fetch_for_later(places[streams->indices[k]].data + ahead);
        step->run(step, places, rows, columns);
    }
}

static void map_tiles(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    enum { MIN_ROWS_TO_JOIN = 4, MIN_TILES_TO_JOIN = 4 };
    const Tiling *tiling = job;
    const Map *map = tiling->call->settings;
    const int64_t *const size = tiling->size, *const tile_size = tiling->tile_size;
    const bool joins_rows = tile_size[1] >= MIN_ROWS_TO_JOIN && end - begin >= MIN_TILES_TO_JOIN;
    Place places[MAX_PLACES], *const scalars = places + map->operand_count;
    map_begin(map, tiling->call->operand, places, tile_size[0], workspace);
    for (int64_t index = 0; index < map->scalar_count && joins_rows; index++)
        scalars[index] = repeated(scalars[index].data, tiling, scalars[index].data);

    Choice moving, streams;
    moving.count = streams.count = 0;
    for (int64_t index = 0, spare = map->register_count; index < map->operand_count; index++) {
        const int64_t *strides = map->strides + index * map->rank;
        if (joins_rows && spare < MAX_REGISTERS && is_repeated_row(tiling, strides, map->rank))
            places[index] = repeated(places[index].data, tiling, workspace->registers[spare++]);
        else
            moving.indices[moving.count++] = index;
        if (tiling->is_large && strides[0] == 1 && (size[1] == 1 || strides[1] == size[0]))
            streams.indices[streams.count++] = index;
    }

    int64_t corner[MAX_RANK] = {0};
    for (int64_t dimension = 0, rest = begin; rest; rest /= tiling->tile_count[dimension++])
        corner[dimension] = rest % tiling->tile_count[dimension] * tile_size[dimension];
    for (int64_t tile = begin; tile < end; tile++) {
        for (int64_t k = 0; k < moving.count; k++)
            places[moving.indices[k]].data = element_at(map, tiling->call->operand, moving.indices[k], corner);
        const int64_t rows = smaller(tile_size[1], size[1] - corner[1]), columns = smaller(tile_size[0], size[0] - corner[0]);
        if (streams.count)
            map_tile_looking_ahead(map, places, rows, columns, &streams);
        else
            map_tile(map, places, rows, columns);
        for (int64_t dimension = 0; dimension < map->rank; corner[dimension++] = 0)
            if ((corner[dimension] += tile_size[dimension]) < size[dimension])
                break;
    }
}

/* A transposition's tiles take whole cache lines both ways, and are nearly equal, since a thin one would be slow. */
static int64_t side_of_transposed_tile(int64_t size, int64_t other_side)
{
    const int64_t most = TILE_CAPACITY / other_side, lines = divide_up(size, LINE);
    return most < LINE ? most : divide_up(lines, divide_up(lines, most / LINE)) * LINE;
}

EXPORT void kernel_map(const Call *call)
{
    enum { LARGE_BYTES = 2 << 20 };
    const Map *map = call->settings;
    Tiling tiling;
    tiling.call = call;
    int64_t tiles = 1, elements = 1, streams = 0;
    bool transposes = false;
    for (const int64_t *strides = map->strides; strides < map->strides + map->operand_count * map->rank; strides += map->rank) {
        transposes |= strides[0] > 1 && strides[1] == 1;
        if (strides[0] && (strides[1] || map->sizes[1] == 1))
            streams++;
    }
    for (int64_t dimension = 0; dimension < map->rank; dimension++) {
        int64_t size = map->sizes[dimension] * (dimension == map->frame_dimension ? call->frames : 1);
        if (size == 0)
            return;
        int64_t limit = dimension == 0 ? TILE_ELEMENTS : dimension == 1 ? TILE_ELEMENTS / tiling.tile_size[0] : 1;
        if (transposes && dimension < 2)
            limit = side_of_transposed_tile(size, dimension == 0 ? smaller(map->sizes[1], LINE) : tiling.tile_size[0]);
        tiling.size[dimension] = size;
        tiling.tile_size[dimension] = smaller(size, limit);
        tiles *= tiling.tile_count[dimension] = divide_up(size, limit);
        elements *= size;
    }
    tiling.is_large = elements * streams * (int64_t)sizeof(real) >= LARGE_BYTES;
    team_run(call, map_tiles, &tiling, tiles, worthwhile_threads(call, elements * map->step_count));
}
