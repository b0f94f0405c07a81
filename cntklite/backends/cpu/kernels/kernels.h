/* What all kernels share. setup.py compiles them once for each precision and instruction set.
 *
 * Every field of the structures that Python fills is one 64-bit word; shared/structures.py names them.
 */
#ifndef CNTKLITE_KERNELS_H
#define CNTKLITE_KERNELS_H

#include <stdbool.h>
#include <stdint.h>

#include "../../../system/processor.h"

#ifdef DOUBLE_PRECISION
typedef double real;
typedef uint64_t real_bits;
#define MATH(name) name
#else
typedef float real;
typedef uint32_t real_bits;
#define MATH(name) name##f
#endif

#define ALWAYS_INLINE static inline __attribute__((always_inline))

/* These match matrix/instructions.py, core/shape.py and cpu/maps.py. */
enum {
    MAX_OPERANDS = 32 + 2, /* a map's, and the factors of the product that it follows */
    MAX_REGISTERS = 48 + 32,
    MAX_RANK = 12 + 1,
};

enum {
    CACHE_LINE = 64,
    TILE_CAPACITY = 2048, /* elements that a map takes through all its steps at a time */
    PACKED_CAPACITY = 1 << 17,
    STRIPS_CAPACITY = 3 << 16,
    NO_FRAME = -1,
};

/* Each thread's private memory. Pages that a job never touches cost nothing. */
typedef struct {
    /* The extra cache line keeps registers from falling into the same cache sets. */
    real registers[MAX_REGISTERS][TILE_CAPACITY + CACHE_LINE / sizeof(real)];
    real packed_panels[PACKED_CAPACITY];
    real packed_strips[STRIPS_CAPACITY];
    real sums[PACKED_CAPACITY];
    real halves[2 * PACKED_CAPACITY];
} Workspace;

/* Where a buffer is during this run. Only the layout's tables, whose size the tape cannot know, have a length. */
typedef struct {
    char *data;
    int64_t length;
} Binding;

typedef struct {
    int64_t buffer;       /* index of its Binding */
    int64_t offset;       /* in bytes */
    int64_t frame_stride; /* in bytes; 0 if the operand stays put when a loop moves on */
} Operand;

/* Lasting memory for what a kernel works out from parameters alone; see reuse.py. It changes between runs only.
 *
 * Without `data`, the kernel works from its sources. Otherwise it must fill all of `data` unless that `is_filled`, and
 * if it is, may neither write to it nor read sources that are temporaries. Each way must give the same bits.
 */
typedef struct {
    real *data;
    int64_t is_filled;
} Prepared;

typedef struct Call Call;

typedef struct {
    void (*kernel)(const Call *);
    int64_t axis; /* index into Run.frames */
    int64_t operand_count;
    const Operand *operands; /* inputs, then outputs */
    const void *settings;
} Instruction;

typedef struct {
    const Instruction *instructions;
    int64_t instruction_count;
    Binding *bindings;
    const int64_t *frames; /* for each axis; instructions without one use an entry that is 1 */
    int64_t threads;
} Run;

/* One execution of an instruction, on all frames or on those of one time step. */
struct Call {
    const Run *run;
    const Instruction *instruction;
    const void *settings;
    Workspace *workspace; /* of the calling thread */
    int64_t first_frame, frames;
    int64_t step, steps;         /* of the loop that it is in, or else 0 */
    bool is_fed;                 /* whether this step's feed has been worked out; see step_product.c */
    void *operand[MAX_OPERANDS]; /* already moved to the first frame */
};

/* The settings of kernels that work along the first dimension. */
typedef struct {
    int64_t width, runs; /* each frame has this many runs of this width */
} Runs;

static inline int64_t operand_length(const Call *call, int index)
{
    return call->run->bindings[call->instruction->operands[index].buffer].length;
}

static inline int64_t smaller(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t larger(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

#endif
