// One time step of an LSTM.
//
// What the inputs add to the gates does not depend on the state, so gemm.cu has computed it for all steps at once.
// Left for each step is the hidden state times r. A team takes one unit of one sequence: it shares the four gates' dot
// products, reading r along its rows, and one member updates the unit. Every unit needs the whole previous hidden
// state, so a step is a launch, and reads one buffer while it writes the other.
//
// from_inputs: [batch][4][units]    r: [4][units][units]    hidden, cell, y: [batch][units]    peepholes: [3][units]
// The gates are in the order input, output, forget, candidate.
#pragma once

#include "epilogue.cuh"
#include "team.cuh"

struct LstmParams {
    const void* from_inputs;
    const void* r;
    const void* peepholes;
    const int32* lengths;
    const void* hidden;
    void* next_hidden;
    void* cell;
    void* y;
    int32 batch;
    Divisor units;
    int32 step;
    int32 couple_gates;
    Scalar clip;
    Stage activations[3];
};

template <class T, class OfGates, class OfCandidate, class OfCell, class Team>
KERNEL void lstm_step(const LstmParams& p) {
    using Value = Wide<T>;
    int units = p.units.value;
    int sequence = Team::line();
    int unit = take_digit(sequence, p.units);
    bool live = sequence < p.batch && p.step < p.lengths[sequence];
    const Value* hidden = static_cast<const Value*>(p.hidden);

    Value sums[4] = {};
    for (int k = Team::member(); live && k < units; k += Team::SIZE) {
#pragma unroll
        for (int gate = 0; gate < 4; gate++) {
            T weight = static_cast<const T*>(p.r)[(gate * units + unit) * units + k];
            sums[gate] += hidden[sequence * units + k] * convert<Value>(weight);
        }
    }
#pragma unroll
    for (int gate = 0; gate < 4; gate++) {
        sums[gate] = Team::template combine<Add>(sums[gate]);
    }
    if (sequence >= p.batch || Team::member() != 0) {
        return;
    }

    int own = Team::line();
    Value state = hidden[own];
    if (p.lengths[sequence] == 0) {
        state = static_cast<Value*>(p.cell)[own] = 0;
    }
    if (live) {
        const Value* from_inputs = static_cast<const Value*>(p.from_inputs) + sequence * 4 * units + unit;
        Value bound = value_of<Value>(p.clip);
        Value& cell = static_cast<Value*>(p.cell)[own];
        auto gate = [&](int which) {
            Value peephole = convert<Value>(static_cast<const T*>(p.peepholes)[which * units + unit]);
            Value total = sums[which] + from_inputs[which * units] + peephole * cell;
            return OfGates::of_one(p.activations[0], clip(total, -bound, bound));
        };
        Value input = gate(0);
        Value forget = p.couple_gates ? 1 - input : gate(2);
        Value candidate = clip(sums[3] + from_inputs[3 * units], -bound, bound);
        cell = forget * cell + input * OfCandidate::of_one(p.activations[1], candidate);
        state = gate(1) * OfCell::of_one(p.activations[2], cell);
    }
    static_cast<Value*>(p.next_hidden)[own] = state;
    static_cast<T*>(p.y)[own] = convert<T>(live ? state : Value(0));
}
