/* LambdaRank: the rows are sorted by gain, and then each query is summed. */
#include <math.h>

#include "team.h"

typedef int64_t Index;
#include "../../shared/lambda_rank.h"

enum { GAINS, SCORES, IDS, FRAMES_BY_SEQUENCE, NDCG, LAMBDAS, ROWS };
enum { COST_OF_A_PAIR = 16, COST_OF_A_ROW = 128 /* in a query of a usual size */ };

typedef struct {
    int64_t with_lambdas;
} LambdaRank;

static void place_rows(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    void *const *operand = call->operand;
    Samples samples = {operand[GAINS], operand[SCORES], operand[IDS], operand[FRAMES_BY_SEQUENCE], call->frames};
    for (int64_t position = begin; position < end; position++) {
        Index first = position, after = position + 1;
        while (first > 0 && share_query(samples, position, first - 1))
            first--;
        while (after < samples.count && share_query(samples, position, after))
            after++;
        place_row(samples, position, first, after, standing_among(samples, position, first, after, 1), operand[ROWS]);
    }
}

static void sum_query(const Call *call, const Row *rows, int64_t begin)
{
    real *ndcg = call->operand[NDCG], *lambdas = call->operand[LAMBDAS];
    Quality quality = query_quality(rows, begin, 0, 1);
    int64_t end = rows[begin].end;
    for (int64_t row = begin; row < end; row++) {
        ndcg[rows[row].frame] = row == begin ? (real)normalized(quality) : 0;
        lambdas[rows[row].frame] = 0;
    }
    if (!((const LambdaRank *)call->settings)->with_lambdas)
        return;
    for (int64_t better = begin; better < end; better++) {
        double upwards = 0;
        for (int64_t worse = rows[better].worse; worse < end; worse++) {
            double force = pull(rows, better, worse, quality.ideal);
            upwards += force;
            lambdas[rows[worse].frame] += (real)force;
        }
        lambdas[rows[better].frame] -= (real)upwards;
    }
}

/* A query belongs to the share that has its first row. */
static void sum_queries(const void *job, int64_t begin, int64_t end, Workspace *workspace)
{
    const Call *call = job;
    const Row *rows = call->operand[ROWS];
    for (int64_t row = begin; row < end; row = rows[row].end)
        if (rows[row].begin == row)
            sum_query(call, rows, row);
}

EXPORT void kernel_lambda_rank(const Call *call)
{
    const Row *rows = call->operand[ROWS];
    share_out(call, place_rows, call->frames, COST_OF_A_ROW);
    int64_t pairs = 0;
    for (int64_t row = 0; row < call->frames; row++)
        pairs += rows[row].end - rows[row].worse;
    share_out(call, sum_queries, call->frames, COST_OF_A_ROW + COST_OF_A_PAIR * pairs / call->frames);
}
