/* A strip that is mostly zeros times a block of B. Each row's other elements are listed, and only those are multiplied. */
#include "strips.h"

enum { ROW_VECTORS = VECTOR_REGISTERS == 32 ? 16 : 12, ROWS_AHEAD = 2, QUARTET = 4 };

/* The steps of depth at which one row of A is not zero. */
typedef struct {
    int64_t count;
    int32_t step[MAX_DEPTH_OF_TERMS + QUARTET];
} Terms;

typedef int32_t quartet __attribute__((vector_size(QUARTET * sizeof(int32_t)), aligned(sizeof(int32_t)), may_alias));

/* A bit for each of LANES values that is not zero. */
ALWAYS_INLINE uint32_t nonzero_bits(const real *values)
{
#if VECTOR_BYTES == 64 && defined(__AVX512F__)
    return INTRINSIC(_mm512_cmp, _mask)(*(const vector *)values, (vector){0}, _CMP_NEQ_UQ);
#elif VECTOR_BYTES == 32 && defined(__AVX2__)
    return INTRINSIC(_mm256_movemask, )((vector)(*(const vector *)values != 0));
#else
    uint32_t bits = 0;
    EACH(lane, LANES)
        bits |= (uint32_t)(values[lane] != 0) << lane;
    return bits;
#endif
}

/* With no branch, since zeros fall at random. Meanwhile it asks for a later row, which may be in main memory. */
static void find_terms(const real *row, const real *later_row, int64_t depth, Terms *terms)
{
    static const quartet set_bits[1 << QUARTET] = {{0}, {0},    {1},    {0, 1},    {2},    {0, 2},    {1, 2},    {0, 1, 2},
                                                   {3}, {0, 3}, {1, 3}, {0, 1, 3}, {2, 3}, {0, 2, 3}, {1, 2, 3}, {0, 1, 2, 3}};
    static const uint8_t bit_counts[1 << QUARTET] = {0, 1, 1, 2, 1, 2, 2, 3, 1, 2, 2, 3, 2, 3, 3, 4};
    int64_t count = 0, step = 0;
    for (quartet first = {0}; (int)LANES >= QUARTET && step + LANES <= depth; step += LANES) {
        __builtin_prefetch(later_row + step);
        uint32_t bits = nonzero_bits(row + step);
        EACH(part, LANES / QUARTET) {
            *(quartet *)(terms->step + count) = first + set_bits[bits % (1 << QUARTET)];
            count += bit_counts[bits % (1 << QUARTET)];
            bits >>= QUARTET;
            first += QUARTET;
        }
    }
    for (; step < depth; step++) {
        terms->step[count] = (int32_t)step;
        count += row[step] != 0;
    }
    terms->count = count;
}

/* The last vector starts at `last`, and may overlap the one before it, so that nothing past a row's end is read. */
ALWAYS_INLINE void add_terms(const int vectors, int64_t last, const Terms *terms, Matrix a, Matrix b, real *c,
                             bool accumulate)
{
#define AT(row, v) (*(vector *)((row) + ((v) == vectors - 1 ? last : (v) * LANES)))
    vector sums[ROW_VECTORS];
    UNROLLED for (int v = 0; v < vectors; v++)
        sums[v] = accumulate ? AT(c, v) : (vector){0};
    NOT_UNROLLED for (int64_t term = 0; term < terms->count; term++) {
        int64_t step = terms->step[term];
        const real *b_row = b.data + step * b.row_stride, factor = a.data[step];
        UNROLLED for (int v = 0; v < vectors; v++)
            sums[v] += factor * AT(b_row, v);
    }
    UNROLLED for (int v = 0; v < vectors; v++)
        AT(c, v) = sums[v];
#undef AT
}

#define ROW_CASE(vectors)                                                     \
    case vectors:                                                             \
        if (vectors <= ROW_VECTORS)                                           \
            add_terms(vectors, last, &terms, a_row, b_run, run_sums, accumulate); \
        break;

void multiply_strip_skipping_zeros(Matrix a, int64_t rows, const Block *b, Ahead *ahead, real *sums, bool accumulate)
{
    /* Equal runs, so that the last has two vectors at least if it has an overlapping one. */
    const int64_t vectors = divide_up(b->columns, LANES), run = divide_up(vectors, divide_up(vectors, ROW_VECTORS));
    Terms terms;
    for (int64_t row = 0; row < rows; row++) {
        Matrix a_row = from_corner(a, row, 0);
        while (ahead->fetched * rows < ahead->count * (row + 1))
            fetch_run(ahead->runs[ahead->fetched++]);
        find_terms(a_row.data, a_row.data + ROWS_AHEAD * a.row_stride, b->depth, &terms);
        for (int64_t column = 0; column < b->columns; column += run * LANES) {
            int64_t width = smaller(run * LANES, b->columns - column), last = width - LANES;
            Matrix b_run = from_corner(b->source, 0, column);
            real *run_sums = sums + row * BLOCK_COLUMNS + column;
            switch (divide_up(width, LANES)) {
                ROW_CASE(1) ROW_CASE(2) ROW_CASE(3) ROW_CASE(4) ROW_CASE(5) ROW_CASE(6)
                ROW_CASE(7) ROW_CASE(8) ROW_CASE(9) ROW_CASE(10) ROW_CASE(11) ROW_CASE(12)
                ROW_CASE(13) ROW_CASE(14) ROW_CASE(15) ROW_CASE(16)
            }
        }
    }
}
