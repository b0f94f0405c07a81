/* LambdaRank, for the C and the CUDA kernels. The includer defines ALWAYS_INLINE, MATH, INFINITY and Index.
 *
 * Each pair of a query's rows with different gains pulls the better row up and the worse one down, by the change in
 * NDCG if they swapped, times 1 / (1 + exp(the better row's score - the worse row's)).
 */

/* The rows lie query after query, each query's by falling gain. */
typedef struct {
    Index frame;
    Index begin, end; /* its query's rows */
    Index worse;      /* the first row of its query with a lower gain */
    double gain, score;
    double discount; /* at its rank by score */
} Row;

typedef struct {
    const real *gains, *scores, *ids;
    const Index *order; /* the frames, sequence after sequence */
    Index count;
} Samples;

ALWAYS_INLINE double discount_at(Index rank) { return 1 / MATH(log)((real)(2 + rank)); }

/* A NaN sorts last, so that every row has a place of its own. */
ALWAYS_INLINE real sortable(real x) { return x == x ? x : -INFINITY; }

ALWAYS_INLINE bool share_query(Samples samples, Index position, Index other)
{
    return MATH(trunc)(samples.ids[samples.order[position]]) == MATH(trunc)(samples.ids[samples.order[other]]);
}

/* The samples that come before one by gain and by score, and those with a lower gain. */
typedef struct {
    Index by_gain, by_score, worse;
} Standing;

/* Counts among every `stride`th sample from `first`. Tied scores go to the lower gain. */
ALWAYS_INLINE Standing standing_among(Samples samples, Index position, Index first, Index end, Index stride)
{
    const double smallest_difference = 1e-7;
    real gain = sortable(samples.gains[samples.order[position]]), score = samples.scores[samples.order[position]];
    Standing standing = {0, 0, 0};
    for (Index other = first; other < end; other += stride) {
        real other_gain = sortable(samples.gains[samples.order[other]]);
        real other_score = samples.scores[samples.order[other]];
        bool is_earlier_twin = (other_gain == gain) & (other < position);
        standing.by_gain += (other_gain > gain) | is_earlier_twin;
        standing.by_score += (other_score > score) | ((other_score == score) & ((other_gain < gain) | is_earlier_twin));
        standing.worse += (double)gain - other_gain >= smallest_difference;
    }
    return standing;
}

/* `begin` and `end` bound the sample's query. */
ALWAYS_INLINE void place_row(Samples samples, Index position, Index begin, Index end, Standing standing, Row *rows)
{
    Index frame = samples.order[position];
    real score = samples.scores[frame];
    Row row = {frame, begin, end, end - standing.worse, samples.gains[frame], score, discount_at(standing.by_score)};
    if (score != score)
        row.discount = score;
    rows[begin + standing.by_gain] = row;
}

/* The discounted gains in the best order, and in that of the scores. */
typedef struct {
    double ideal, actual;
} Quality;

/* Sums every `stride`th row of the member's query, from its `first`. */
ALWAYS_INLINE Quality query_quality(const Row *rows, Index member, Index first, Index stride)
{
    Quality quality = {0, 0};
    for (Index row = rows[member].begin + first; row < rows[member].end; row += stride) {
        quality.ideal += rows[row].gain * discount_at(row - rows[member].begin);
        quality.actual += rows[row].gain * rows[row].discount;
    }
    return quality;
}

/* Without any gain it is 0, or a score's NaN. */
ALWAYS_INLINE double normalized(Quality quality)
{
    return quality.ideal != 0 ? quality.actual / quality.ideal : quality.actual;
}

ALWAYS_INLINE double pull(const Row *rows, Index better, Index worse, double ideal)
{
    double change = (rows[better].gain - rows[worse].gain) * (rows[better].discount - rows[worse].discount);
    real odds = MATH(exp)((real)(rows[better].score - rows[worse].score));
    return ideal != 0 ? fabs(change / (ideal * (1 + odds))) : 0;
}
