/* The sums that batch normalization needs, each pair in one pass over rows of adjacent channels.
 *
 * They are doubles, and of differences from a centre, so that a large mean cannot cancel the spread.
 */
#include "ahead.h"
#include "team.h"

enum { BLOCK = 256, ROWS_AT_A_TIME = 64, MAX_PARTS = 64, ELEMENTS_OF_A_PART = 1 << 15, STRIP = 128 / sizeof(double) };

typedef struct {
    int64_t channels, rows; /* of a frame */
} Moments;

typedef struct {
    const real *weights, *values, *centres; /* without weights, the centred values are their own */
    int64_t channels, rows, parts;
    double *partial_sums; /* two for each part and channel */
    real *first, *second;
} Job;

/* `width` is a constant for a whole strip, whose sums then stay in registers. */
ALWAYS_INLINE void add_strip(const bool is_weighted, const int64_t width, const Job *job, int64_t channel, int64_t top,
                             int64_t bottom, double *sums, double *products)
{
    double sum[STRIP] = {0}, product[STRIP] = {0};
    for (int64_t row = top; row < bottom; row++) {
        for (int64_t k = 0; k < width; k += LINE) {
            const int64_t later = (row + ROWS_AT_A_TIME) * job->channels + channel + k;
            fetch_for_later(job->values + later);
            if (is_weighted)
                fetch_for_later(job->weights + later);
        }
#pragma omp simd
        for (int64_t k = 0; k < width; k++) {
            const int64_t at = row * job->channels + channel + k;
            const double centred = job->values[at] - job->centres[channel + k];
            const double weight = is_weighted ? job->weights[at] : centred;
            sum[k] += weight;
            product[k] += weight * centred;
        }
    }
    for (int64_t k = 0; k < width; k++)
        sums[k] += sum[k], products[k] += product[k];
}

static void add_rows(const Job *job, int64_t part, int64_t first, int64_t end, double *sums, double *products)
{
    const int64_t last = job->rows * (part + 1) / job->parts;
    for (int64_t k = 0; k < end - first; k++)
        sums[k] = products[k] = 0;
    for (int64_t top = job->rows * part / job->parts; top < last; top += ROWS_AT_A_TIME) {
        const int64_t bottom = smaller(top + ROWS_AT_A_TIME, last);
        for (int64_t channel = first; channel < end; channel += STRIP) {
            double *sum = sums + channel - first, *product = products + channel - first;
            if (end - channel < STRIP)
                add_strip(job->weights, end - channel, job, channel, top, bottom, sum, product);
            else if (job->weights)
                add_strip(true, STRIP, job, channel, top, bottom, sum, product);
            else
                add_strip(false, STRIP, job, channel, top, bottom, sum, product);
        }
    }
}

static void finish(const Job *job, int64_t channel, double sum, double product)
{
    const double excess = job->weights || !job->rows ? 0 : sum / job->rows; /* of the mean over the centre */
    job->first[channel] = (real)(job->weights || !job->rows ? sum : job->centres[channel] + excess);
    job->second[channel] = (real)(product - excess * sum);
}

static void add_blocks(const void *data, int64_t begin, int64_t end, Workspace *workspace)
{
    const Job job = *(const Job *)data;
    const int64_t blocks = divide_up(job.channels, BLOCK);
    for (int64_t item = begin; item < end; item++) {
        const int64_t part = item / blocks, first = item % blocks * BLOCK, last = smaller(first + BLOCK, job.channels);
        double sums[BLOCK], products[BLOCK];
        add_rows(&job, part, first, last, sums, products);
        for (int64_t channel = first; channel < last; channel++) {
            if (job.parts == 1) {
                finish(&job, channel, sums[channel - first], products[channel - first]);
            } else {
                double *pair = job.partial_sums + 2 * (part * job.channels + channel);
                pair[0] = sums[channel - first], pair[1] = products[channel - first];
            }
        }
    }
}

static void add_up(const Call *call, Job job)
{
    const Moments *sizes = call->settings;
    job.channels = sizes->channels, job.rows = sizes->rows * call->frames, job.parts = 1;
    job.partial_sums = (double *)call->workspace->halves;
    const int64_t elements = job.rows * job.channels, room = sizeof call->workspace->halves / (2 * sizeof(double));
    while (2 * job.parts <= smaller(smaller(MAX_PARTS, room / job.channels), elements / ELEMENTS_OF_A_PART))
        job.parts *= 2;
    team_run(call, add_blocks, &job, job.parts * divide_up(job.channels, BLOCK), worthwhile_threads(call, 2 * elements));
    for (int64_t channel = 0; channel < job.channels && job.parts > 1; channel++) {
        double sum = 0, product = 0;
        for (int64_t part = 0; part < job.parts; part++) {
            sum += job.partial_sums[2 * (part * job.channels + channel)];
            product += job.partial_sums[2 * (part * job.channels + channel) + 1];
        }
        finish(&job, channel, sum, product);
    }
}

/* The first row is the centre. */
EXPORT void kernel_moments(const Call *call)
{
    void *const *operand = call->operand;
    add_up(call, (Job){.values = operand[0], .centres = operand[0], .first = operand[1], .second = operand[2]});
}

EXPORT void kernel_centred_sums(const Call *call)
{
    void *const *operand = call->operand;
    add_up(call, (Job){operand[0], operand[1], operand[2], .first = operand[3], .second = operand[4]});
}
