// How a result leaves a kernel: through a chain of elementwise stages, while it is still in registers.
//
// Bias, residual, activation and rounding are all stages. Which functions they apply is part of the kernel's type, so
// they cost no branch. Their operands and attributes are run-time arguments. An operand is broadcast to the shape of
// the output, so one position finds its element in both.
#pragma once

#include "functions.cuh"

constexpr int MAX_STAGES = 8;

struct Stage {
    Tensor operand;
    Scalar alpha;
    Scalar beta;
};

struct Output {
    Tensor y;
    Stage stages[MAX_STAGES];
};

template <class Function>
struct Unary {
    template <class T>
    static DEVICE T of_one(const Stage& stage, T x) {
        return Function::apply(x, value_of<T>(stage.alpha), value_of<T>(stage.beta));
    }

    template <class T, int N>
    static DEVICE void apply(const Stage& stage, const Position&, Vector<T, N>& x) {
        x = each_lane([&](T lane) { return of_one(stage, lane); }, x);
    }
};

template <class Function, class Operand, bool OPERAND_FIRST>
struct Binary {
    template <class T, int N>
    static DEVICE void apply(const Stage& stage, const Position& at, Vector<T, N>& x) {
        Vector<T, N> operand = load_broadcast<T, Operand, N>(stage.operand, at);
        auto of_lane = [&](T a, T b) { return Function::apply(a, b, value_of<T>(stage.alpha)); };
        x = OPERAND_FIRST ? each_lane(of_lane, operand, x) : each_lane(of_lane, x, operand);
    }
};

// Applies the stages in type Working, and stores N channels of type Stored.
template <class Stored, class Working, int N, class... Stages>
struct Epilogue {
    using Value = Working;
    static constexpr int VECTOR = N;

    template <class Result>
    static DEVICE Vector<Stored, N> apply(const Output& output, const Position& at, const Vector<Result, N>& result) {
        Vector<Value, N> x = convert_lanes<Value>(result);
        [[maybe_unused]] int index = 0;
        (Stages::apply(output.stages[index++], at, x), ...);
        return convert_lanes<Stored>(x);
    }

    template <class Result>
    static DEVICE void store(const Output& output, const Position& at, const Vector<Result, N>& result) {
        store_vector(address_of<Stored>(output.y, at), apply(output, at, result));
    }
};

// A channel shuffle: the results take turns with the channels of one more operand. A channel of y is such a pair.
template <bool OPERAND_FIRST, class Stored, class Working, int N, class... Stages>
struct Interleaving : Epilogue<Stored, Working, N, Stages...> {
    template <class Result>
    static DEVICE void store(const Output& output, const Position& at, const Vector<Result, N>& result) {
        Vector<Stored, N> own = Interleaving::apply(output, at, result);
        Vector<Stored, N> other = load_broadcast<Stored, Stored, N>(output.stages[sizeof...(Stages)].operand, at);
        Vector<Stored, N> pairs[2];
#pragma unroll
        for (int i = 0; i < 2 * N; i++) {
            pairs[i / N][i % N] = i % 2 == OPERAND_FIRST ? own[i / 2] : other[i / 2];
        }
        Stored* y = address_of<Stored>(output.y, at);
        store_vector(y, pairs[0]);
        store_vector(y + N * (output.y.c / 2), pairs[1]);
    }
};
