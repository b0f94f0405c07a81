/* The best path through each sequence. Only the best scores are kept: the way back finds each predecessor again, so
 * that the way forward is a plain maximum, which vectorises. A NaN never wins.
 */
#include <math.h>

#include "team.h"

enum { SCORES, TRANSITIONS, LABELS, FRAMES_BY_SEQUENCE, SEQUENCE_STARTS, PATH, BEST };
enum { NO_LABEL = -1 };

typedef struct {
    int64_t classes;
} Viterbi;

static void extend_paths(const double *restrict before, const real *transitions, int64_t classes, double *restrict now)
{
    for (int64_t to = 0; to < classes; to++)
        now[to] = -INFINITY;
    for (int64_t from = 0; from < classes; from++) {
        for (int64_t to = 0; to < classes; to++) {
            double score = before[from] + transitions[from * classes + to];
            now[to] = score > now[to] ? score : now[to];
        }
    }
}

static int64_t predecessor(const double *before, const real *transitions, int64_t classes, int64_t to)
{
    int64_t chosen = 0;
    double top = -INFINITY;
    for (int64_t from = 0; from < classes; from++) {
        double score = before[from] + transitions[from * classes + to];
        if (score > top) {
            top = score;
            chosen = from;
        }
    }
    return chosen;
}

static void decode(const Call *call, const int64_t *frames, int64_t length, double *best)
{
    int64_t classes = ((const Viterbi *)call->settings)->classes;
    const real *scores = call->operand[SCORES], *transitions = call->operand[TRANSITIONS];
    const real *labels = call->operand[LABELS];
    real *path = call->operand[PATH];
    int64_t first = (int64_t)labels[frames[0]], label = (int64_t)labels[frames[length - 1]];
    if (first == NO_LABEL || label == NO_LABEL) {
        for (int64_t step = 0; step < length; step++)
            path[frames[step]] = step ? 0 : NO_LABEL;
        return;
    }
    for (int64_t step = 1; step < length - 1; step++) {
        double *now = best + step * classes;
        if (step > 1)
            extend_paths(now - classes, transitions, classes, now);
        for (int64_t to = 0; to < classes; to++)
            now[to] = (step > 1 ? now[to] : transitions[first * classes + to]) + scores[frames[step] * classes + to];
    }
    path[frames[0]] = (real)first;
    path[frames[length - 1]] = (real)label;
    for (int64_t step = length - 2; step > 0; step--) {
        label = predecessor(best + step * classes, transitions, classes, label);
        path[frames[step]] = (real)label;
    }
}

static void decode_sequences(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const int64_t *order = call->operand[FRAMES_BY_SEQUENCE], *starts = call->operand[SEQUENCE_STARTS];
    int64_t classes = ((const Viterbi *)call->settings)->classes;
    for (const int64_t *start = starts + begin; start < starts + end; start++)
        decode(call, order + *start, start[1] - *start, (double *)call->operand[BEST] + *start * classes);
}

EXPORT void kernel_viterbi(const Call *call)
{
    int64_t classes = ((const Viterbi *)call->settings)->classes, sequences = operand_length(call, SEQUENCE_STARTS) - 1;
    team_run(call, decode_sequences, call, sequences, worthwhile_threads(call, call->frames * classes * classes));
}
