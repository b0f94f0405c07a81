/* How each reduction takes in one more element, for the C and the CUDA kernels. The includer defines ALWAYS_INLINE. */
enum { SUM, MAX, MIN, PRODUCT }; /* the order of ops.REDUCTIONS */

/* Results are kept in double, so that a long sum loses nothing. A NaN spreads. */
ALWAYS_INLINE double combine(const int kind, double result, double x)
{
    switch (kind) {
    case SUM:
        return result + x;
    case MAX:
        return x > result || x != x ? x : result;
    case MIN:
        return x < result || x != x ? x : result;
    default:
        return result * x;
    }
}
