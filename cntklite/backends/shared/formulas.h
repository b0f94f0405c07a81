/* The elementwise formulas, as FORMULA(name, expression of a, b and c).
 *
 * They are plain scalar C over `real`, so that any compiled backend can include this table. The includer defines
 * FORMULA, MATH(name) for the C library's function of the right precision, real_exp, real_sigmoid and real_tanh.
 * CNTK clips log, sqrt and reciprocal rather than produce infinities and NaNs. A NaN that comes in stays one.
 */
FORMULA(copy, a)
FORMULA(negate, -a)
FORMULA(abs, MATH(fabs)(a))
FORMULA(sign, a > 0 ? 1 : a < 0 ? -1 : a)
FORMULA(floor, MATH(floor)(a))
FORMULA(reciprocal, a == 0 ? 0 : 1 / a)
FORMULA(sqrt, MATH(sqrt)(a <= 0 ? 0 : a))
FORMULA(exp, real_exp(a))
FORMULA(log, a < (real)1e-37f ? (real)-85.1f : MATH(log)(a))
FORMULA(sigmoid, real_sigmoid(a))
FORMULA(tanh, real_tanh(a))
FORMULA(relu, a <= 0 ? 0 : a)
FORMULA(sin, MATH(sin)(a))
FORMULA(cos, MATH(cos)(a))
FORMULA(tan, MATH(tan)(a))
FORMULA(asin, MATH(asin)(a))
FORMULA(acos, MATH(acos)(a))
FORMULA(atan, MATH(atan)(a))
FORMULA(sinh, MATH(sinh)(a))
FORMULA(cosh, MATH(cosh)(a))
FORMULA(asinh, MATH(asinh)(a))
FORMULA(atanh, MATH(atanh)(a))

FORMULA(add, a + b)
FORMULA(subtract, a - b)
FORMULA(multiply, a * b)
FORMULA(divide, a / b)
FORMULA(power, a == 0 && b != 0 ? 0 : MATH(pow)(a, b))
FORMULA(log_add, (a > b ? a : b) + MATH(log1p)(a == b ? 1 : real_exp(-MATH(fabs)(a - b))))
FORMULA(maximum, a > b || a != a ? a : b)
FORMULA(less, a < b ? 1 : 0)
FORMULA(less_equal, a <= b ? 1 : 0)
FORMULA(equal, a == b ? 1 : 0)
FORMULA(not_equal, a != b ? 1 : 0)

FORMULA(select, a != 0 ? b : c)
FORMULA(clip, a < b ? b : a > c ? c : a)
FORMULA(multiply_add, a * b + c)
