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

/* Counts the rows that come before this one, by gain and by score. Tied scores go to the lower gain. */
ALWAYS_INLINE void place_row(Samples samples, Index position, Row *rows)
{
    const double smallest_difference = 1e-7;
    Index begin = position, end = position + 1, frame = samples.order[position];
    while (begin > 0 && share_query(samples, position, begin - 1))
        begin--;
    while (end < samples.count && share_query(samples, position, end))
        end++;
    real gain = sortable(samples.gains[frame]), score = samples.scores[frame];
    Index place = begin, rank = 0, worse = end;
    for (Index other = begin; other < end; other++) {
        real other_gain = sortable(samples.gains[samples.order[other]]);
        real other_score = samples.scores[samples.order[other]];
        bool is_earlier_twin = (other_gain == gain) & (other < position);
        place += (other_gain > gain) | is_earlier_twin;
        rank += (other_score > score) | ((other_score == score) & ((other_gain < gain) | is_earlier_twin));
        worse -= (double)gain - other_gain >= smallest_difference;
    }
    Row row = {frame, begin, end, worse, samples.gains[frame], score, discount_at(rank)};
    if (score != score)
        row.discount = score;
    rows[place] = row;
}

typedef struct {
    double ideal, ndcg;
} Quality;

ALWAYS_INLINE Quality query_quality(const Row *rows, Index member)
{
    double ideal = 0, actual = 0;
    for (Index row = rows[member].begin; row < rows[member].end; row++) {
        ideal += rows[row].gain * discount_at(row - rows[member].begin);
        actual += rows[row].gain * rows[row].discount;
    }
    Quality quality = {ideal, ideal != 0 ? actual / ideal : actual}; /* without any gain: 0, or a score's NaN */
    return quality;
}

ALWAYS_INLINE double pull(const Row *rows, Index better, Index worse, double ideal)
{
    double change = (rows[better].gain - rows[worse].gain) * (rows[better].discount - rows[worse].discount);
    real odds = MATH(exp)((real)(rows[better].score - rows[worse].score));
    return ideal != 0 ? fabs(change / (ideal * (1 + odds))) : 0;
}
