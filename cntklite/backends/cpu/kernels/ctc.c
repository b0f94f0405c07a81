/* CTC. A thread takes one sequence at a time. */
#include <math.h>
#include <string.h>

#include "team.h"

typedef int64_t Index;
#include "../../shared/ctc.h"

enum { LOG_PROBABILITIES, TOKENS, FRAMES_BY_SEQUENCE, SEQUENCE_STARTS, LOSSES, TOKEN_COUNTS, POSTERIORS, SCRATCH };

typedef struct {
    int64_t classes, blank, delay, with_posteriors;
} Ctc;

static void write_posteriors(Lattice lattice, double total, real *posteriors)
{
    for (int64_t step = lattice.length - 1; step >= 0; step--) {
        for (int64_t again = last_kept_step(lattice, step) + 1; again <= step; again++)
            step_forward(lattice, again, 0, 1);
        const double *forward = forward_row(lattice, step);
        real *posterior = posteriors + lattice.frames[step] * lattice.classes;
        memset(posterior, 0, lattice.classes * sizeof(real));
        for (int64_t state = 0; state < lattice.states; state++)
            posterior[lattice.labels[state]] += step_backward(lattice, step, state, forward, total);
    }
}

static void align_sequences(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Ctc *ctc = call->settings;
    const int64_t *starts = call->operand[SEQUENCE_STARTS];
    real *losses = call->operand[LOSSES], *token_counts = call->operand[TOKEN_COUNTS];
    for (int64_t sequence = begin; sequence < end; sequence++) {
        const int64_t *frames = (const int64_t *)call->operand[FRAMES_BY_SEQUENCE] + starts[sequence];
        int64_t *scratch = (int64_t *)call->operand[SCRATCH] + WORDS_PER_FRAME * starts[sequence];
        int64_t length = starts[sequence + 1] - starts[sequence];
        int64_t token_count = count_tokens(call->operand[TOKENS], frames, length, 0, 1);
        Lattice lattice =
            lattice_in(scratch, call->operand[LOG_PROBABILITIES], frames, length, ctc->classes, token_count);
        label_states(lattice, call->operand[TOKENS], ctc->blank, ctc->delay);
        for (int64_t step = 0; step < length; step++) {
            step_forward(lattice, step, 0, 1);
            losses[frames[step]] = 0;
            token_counts[frames[step]] = (real)token_count;
        }
        double total = log_likelihood(lattice);
        losses[frames[0]] = (real)-total;
        if (ctc->with_posteriors)
            write_posteriors(lattice, total, call->operand[POSTERIORS]);
    }
}

EXPORT void kernel_ctc(const Call *call)
{
    enum { COST_OF_A_FRAME = 1024 }; /* in a sequence of a few tokens */
    int64_t sequences = operand_length(call, SEQUENCE_STARTS) - 1;
    team_run(call, align_sequences, call, sequences, worthwhile_threads(call, COST_OF_A_FRAME * call->frames));
}
