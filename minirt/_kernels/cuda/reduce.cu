// Reductions, softmax and the index of an extreme: kernels that look at a whole line for each result.
//
// The host splits a tensor's axes into those that number the lines and those that run along one, and each set gets
// five strides. So any axes can be reduced where they lie. team.cuh says how threads share a line.
#pragma once

#include "epilogue.cuh"
#include "team.cuh"

struct LineParams {
    Domain lines;
    Domain along;
    Tensor x;        // from line to line
    Tensor x_along;  // only its strides count
    Output output;
    int32 y_along;  // the stride of a softmax's result
    Scalar start;   // what changes no result: 0 for a sum
    Slices slices;   // only `reduce` has several
};

// A thread's view of its team's line. Beyond the last line it is empty, since the thread must still reach the barriers.
template <class T, class Team>
struct Line {
    Position at;
    bool exists;
    int first;  // these two of the block's slice
    int length;

    DEVICE Line(const LineParams& p) {
        exists = Team::line() < p.lines.count;
        at = position_in(p.lines, exists ? Team::line() : 0);
        first = blockIdx.y * p.slices.length;
        length = exists ? minimum(p.slices.length, p.along.count - first) : 0;
    }

    template <class Value>
    DEVICE Value element(const LineParams& p, int index) const {
        return convert<Value>(address_of<T>(p.x, at)[offset_of(p.x_along, position_in(p.along, first + index))]);
    }

    template <class Function, class Value, class Term>
    DEVICE Value fold(const LineParams& p, Value result, Term term) const {
#pragma unroll 4
        for (int index = Team::member(); index < length; index += Team::SIZE) {
            result = Function::apply(result, term(element<Value>(p, index)));
        }
        return Team::template combine<Function>(result);
    }
};

template <class T, class Sum, class Function, class Team, class Epilogue>
KERNEL void reduce(const LineParams& p) {
    Line<T, Team> line(p);
    Sum result = line.template fold<Function>(p, value_of<Sum>(p.start), [](Sum x) { return x; });
    if (gridDim.y > 1) {
        Sum* partials = static_cast<Sum*>(p.slices.partials) + Team::line() * gridDim.y;
        if (line.exists && Team::member() == 0) {
            partials[blockIdx.y] = result;
        }
        if (!is_last_slice(p.slices)) {
            return;
        }
        result = value_of<Sum>(p.start);
        for (int slice = Team::member(); line.exists && slice < gridDim.y; slice += Team::SIZE) {
            result = Function::apply(result, partials[slice]);
        }
        result = Team::template combine<Function>(result);
    }
    if (line.exists && Team::member() == 0) {
        Epilogue::store(p.output, line.at, splat<1>(result));
    }
}

// Subtracting the maximum first keeps exp from overflowing.
template <class T, bool LOGARITHM, class Team, class Epilogue>
KERNEL void softmax(const LineParams& p) {
    using Value = typename Epilogue::Value;
    Line<T, Team> line(p);
    Value top = line.template fold<Maximum>(p, value_of<Value>(p.start), [](Value x) { return x; });
    Value total = line.template fold<Add>(p, Value(0), [top](Value x) { return exp(x - top); });
    for (int index = Team::member(); index < line.length; index += Team::SIZE) {
        Value shifted = line.template element<Value>(p, index) - top;
        Value y = LOGARITHM ? shifted - log(total) : exp(shifted) / total;
        address_of<T>(p.output.y, line.at)[index * p.y_along] = convert<T>(y);
    }
}

// Finds the extreme, and then the first or the last index that holds it. NaN is the extreme wherever there is one.
template <class T, class Function, bool LAST, class Team, class Epilogue>
KERNEL void arg_extreme(const LineParams& p) {
    using Value = Wide<T>;
    Line<T, Team> line(p);
    Value extreme = line.template fold<Function>(p, value_of<Value>(p.start), [](Value x) { return x; });
    int found = LAST ? 0 : line.length;
    for (int index = Team::member(); index < line.length; index += Team::SIZE) {
        Value x = line.template element<Value>(p, index);
        if (x == extreme || x != x) {
            found = LAST ? index : minimum(found, index);
        }
    }
    found = LAST ? Team::template combine<Maximum>(found) : Team::template combine<Minimum>(found);
    if (line.exists && Team::member() == 0) {
        Epilogue::store(p.output, line.at, splat<1>(found));
    }
}
