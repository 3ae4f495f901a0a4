// The elementwise functions, under the names of their ops. `alpha` and `beta` are an op's attributes, in order.
//
// They follow the NumPy references on NaN, infinity and signs, so none uses fmin, fmax or the fast intrinsics.
#pragma once

#include "common.cuh"

template <class T>
DEVICE T maximum(T a, T b) {
    return a > b || a != a ? a : b;
}

template <class T>
DEVICE T minimum(T a, T b) {
    return a < b || a != a ? a : b;
}

template <class T>
DEVICE T clip(T x, T low, T high) {
    T raised = x < low ? low : x;
    return raised > high ? high : raised;
}

// nvcc would fuse a plain product with the next stage's sum, and then sqrt(q - m * m) is NaN where q is m * m.
template <class T>
DEVICE T rounded_product(T a, T b) {
    if constexpr (is_same<T, float32>) {
        return __fmul_rn(a, b);
    } else if constexpr (is_same<T, float64>) {
        return __dmul_rn(a, b);
    } else {
        return a * b;
    }
}

template <class T>
DEVICE T sigmoid(T x) {
    return 1 / (1 + exp(-x));
}

template <class T>
DEVICE bool is_negative(T x) {
    if constexpr (T(-1) < T(1)) {
        return x < 0;
    } else {
        return false;
    }
}

template <class T>
DEVICE T absolute(T x) {
    if constexpr (is_float<T>) {
        return fabs(x);
    } else {
        return is_negative(x) ? T(-x) : x;
    }
}

// The lowest integer divided by -1 overflows, which C++ leaves undefined. NumPy wraps.
template <class T>
DEVICE bool is_integer_minus_one(T x) {
    return !is_float<T> && is_negative(x) && x == T(-1);
}

// An integer divisor of zero fails the run, so that result is never seen.
template <class T>
DEVICE T quotient(T a, T b) {
    if constexpr (is_float<T>) {
        return a / b;
    } else {
        return b == 0 || is_integer_minus_one(b) ? T(-a) : T(a / b);
    }
}

template <class T>
DEVICE T truncated_remainder(T a, T b) {
    if constexpr (is_float<T>) {
        return fmod(a, b);
    } else {
        return b == 0 || is_integer_minus_one(b) ? 0 : a % b;
    }
}

template <class T>
DEVICE T floored_remainder(T a, T b) {
    T remainder = truncated_remainder(a, b);
    return remainder != 0 && is_negative(remainder) != is_negative(b) ? remainder + b : remainder;
}

template <class T>
DEVICE T power(T base, T exponent) {
    if constexpr (is_float<T>) {
        return pow(base, exponent);
    } else {
        if (is_negative(exponent)) {
            return absolute(base) != 1 ? 0 : exponent % 2 ? base : 1;
        }
        uint64 result = 1;
        for (uint64 square = base; exponent; exponent /= 2) {
            result *= exponent % 2 ? square : 1;
            square *= square;
        }
        return result;
    }
}

#define UNARY(Name, formula)                          \
    struct Name {                                     \
        template <class T>                            \
        static DEVICE T apply(T x, T alpha, T beta) { \
            return formula;                           \
        }                                             \
    }

#define BINARY(Name, formula)                          \
    struct Name {                                      \
        template <class T>                             \
        static DEVICE T apply(T a, T b, T alpha = 0) { \
            return formula;                            \
        }                                              \
    }

UNARY(Abs, absolute(x));
UNARY(Neg, -x);
UNARY(Sign, x > 0 ? T(1) : is_negative(x) ? T(-1) : x);
UNARY(Square, rounded_product(x, x));
UNARY(Ceil, ceil(x));
UNARY(Floor, floor(x));
UNARY(Round, rint(x));
UNARY(Sin, sin(x));
UNARY(Cos, cos(x));
UNARY(Exp, exp(x));
UNARY(Log, log(x));
UNARY(Sqrt, sqrt(x));
UNARY(Rsqrt, 1 / sqrt(x));
UNARY(Reciprocal, 1 / x);
UNARY(Tanh, tanh(x));
UNARY(Sigmoid, sigmoid(x));
UNARY(Erf, erf(x));
UNARY(Not, !x);
UNARY(Softplus, maximum(x, T(0)) + log1p(exp(-fabs(x))));
UNARY(Clip, clip(x, alpha, beta));
UNARY(LeakyRelu, x < 0 ? alpha * x : x);
UNARY(Elu, x < 0 ? alpha * expm1(x) : x);
UNARY(HardSigmoid, clip(alpha * x + beta, T(0), T(1)));
UNARY(HardSwish, x * clip(alpha * x + beta, T(0), T(1)));
UNARY(Swish, x * sigmoid(alpha * x));
UNARY(Gelu, x / 2 * erfc(x * T(-0.70710678118654752)));
UNARY(GeluTanh, x * sigmoid(T(1.5957691216057308) * (x + T(0.044715) * x * x * x)));  // 1 + tanh(u) = 2 sigmoid(2u)
UNARY(RoundAndShift, rint(x) + alpha);
UNARY(Saturate, x > alpha ? minimum(x, beta) : alpha);  // a Clip that sends NaN to the lower bound

// Rounds as a store in type Narrow would.
template <class Narrow>
struct RoundTo {
    template <class T>
    static DEVICE T apply(T x, T, T) {
        return convert<T>(convert<Narrow>(x));
    }
};

BINARY(Add, a + b);
BINARY(AddScaled, a + alpha * b);
BINARY(Sub, a - b);
BINARY(Mul, rounded_product(a, b));
BINARY(Div, quotient(a, b));
BINARY(Mod, floored_remainder(a, b));
BINARY(Fmod, truncated_remainder(a, b));
BINARY(Pow, power(a, b));
BINARY(Maximum, maximum(a, b));
BINARY(Minimum, minimum(a, b));
BINARY(SquaredDifference, rounded_product<T>(a - b, a - b));
BINARY(PRelu, is_negative(a) ? T(a * b) : a);
BINARY(And, a && b);
BINARY(Or, a || b);
BINARY(Equal, a == b);
BINARY(NotEqual, a != b);
BINARY(Less, a < b);
BINARY(LessEqual, a <= b);
BINARY(Greater, a > b);
BINARY(GreaterEqual, a >= b);
