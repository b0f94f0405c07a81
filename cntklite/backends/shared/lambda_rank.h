/* LambdaRank, for the C and the CUDA kernels. The includer defines ALWAYS_INLINE, MATH, INFINITY and Index.
 *
 * Each pair of a query's rows with different gains pulls the better row up and the worse one down, by the change in
 * NDCG if they swapped, times 1 / (1 + exp(a difference of scores)). The k-th pair of the minibatch takes the k-th
 * difference of a list. CNTK also lists the pairs of equal gains, unless those are the query's lowest, but then skips
 * them without moving on in the list. So after the first such tie, each pair gets an earlier pair's difference.
 * `lists_ties` reproduces that.
 */

/* The rows lie query after query, each query's by falling gain. */
typedef struct {
    Index frame;
    Index begin, end;    /* its query's rows */
    Index worse, listed; /* the first row that it forms a pair with, and the first that it is listed with */
    Index pairs_before, listed_before;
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
ALWAYS_INLINE void place_row(Samples samples, Index position, bool lists_ties, Row *rows)
{
    const double smallest_difference = 1e-7;
    Index begin = position, end = position + 1, frame = samples.order[position];
    while (begin > 0 && share_query(samples, position, begin - 1))
        begin--;
    while (end < samples.count && share_query(samples, position, end))
        end++;
    real gain = sortable(samples.gains[frame]), score = samples.scores[frame];
    Index place = begin, rank = 0, worse = end;
    bool is_lowest = true;
    for (Index other = begin; other < end; other++) {
        real other_gain = sortable(samples.gains[samples.order[other]]);
        real other_score = samples.scores[samples.order[other]];
        bool is_earlier_twin = (other_gain == gain) & (other < position);
        place += (other_gain > gain) | is_earlier_twin;
        rank += (other_score > score) | ((other_score == score) & ((other_gain < gain) | is_earlier_twin));
        worse -= (double)gain - other_gain >= smallest_difference;
        is_lowest &= other_gain >= gain;
    }
    Index listed = lists_ties && !is_lowest ? place + 1 : worse;
    Row row = {frame, begin, end, worse, listed, 0, 0, samples.gains[frame], score, discount_at(rank)};
    if (score != score)
        row.discount = score;
    rows[place] = row;
}

/* Numbers the pairs of rows [begin, end), counting on from the two totals. */
ALWAYS_INLINE void number_pairs(Row *rows, Index begin, Index end, Index *pairs, Index *listed)
{
    for (Row *row = rows + begin; row < rows + end; row++) {
        row->pairs_before = *pairs;
        row->listed_before = *listed;
        *pairs += row->end - row->worse;
        *listed += row->end - row->listed;
    }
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
    Quality quality = {ideal, ideal != 0 ? actual / ideal : 0};
    return quality;
}

/* The difference of scores for a pair. `cursor` is the better row of the difference before, and mostly still fits. */
ALWAYS_INLINE double listed_difference(const Row *rows, Index better, Index worse, Index *cursor)
{
    Index number = rows[better].pairs_before + worse - rows[better].worse;
    Index second = rows[*cursor].listed + number - rows[*cursor].listed_before;
    if (second < rows[*cursor].listed || second >= rows[*cursor].end) {
        Index low = 0, high = better;
        while (low < high) {
            Index middle = (low + high + 1) / 2;
            if (rows[middle].listed_before <= number)
                low = middle;
            else
                high = middle - 1;
        }
        *cursor = low;
        second = rows[low].listed + number - rows[low].listed_before;
    }
    return rows[*cursor].score - rows[second].score;
}

ALWAYS_INLINE double pull(const Row *rows, Index better, Index worse, double ideal, Index *cursor)
{
    double change = (rows[better].gain - rows[worse].gain) * (rows[better].discount - rows[worse].discount);
    real odds = MATH(exp)((real)listed_difference(rows, better, worse, cursor));
    return ideal != 0 ? fabs(change / (ideal * (1 + odds))) : 0;
}
