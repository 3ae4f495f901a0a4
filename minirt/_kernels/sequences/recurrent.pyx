"""The steps of an RNN, a GRU or an LSTM.

A gate's sum has a part from the input and a part from the hidden state. The first is known for all steps at once, and
is one large GEMM before this kernel. What is left for each step is a small GEMM, and a few passes over its results.
A work item is one direction and a few sequences of the batch.

projected:  [step][sequence][direction][gate][unit]
scratch:    [sequence][gate][unit] sums, then a spare row of units for each sequence
"""

from libc.math cimport INFINITY
from libc.stdint cimport int64_t
from libc.string cimport memcpy, memset

from minirt._kernels.elementwise.block cimport Block, Operand, Operation, operate
from minirt._kernels.executor.step cimport Frame, Ref, address, bind, ceil_div
from minirt._kernels.gemm.dense cimport Batch, DenseGemm, Matrices

cdef enum:   # each kind by its number of gates
    RNN = 1
    GRU = 3
    LSTM = 4

# The recurrent weights of some gates, with their bias.
cdef struct Panels:
    size_t gemm         # a DenseGemm
    Ref b
    Py_ssize_t direction_bytes
    Py_ssize_t n
    Py_ssize_t nr

cdef struct Recurrence:
    Ref projected
    Panels[2] panels    # a GRU's candidate has the second, since it may have to wait for the reset gate
    Ref peepholes
    Ref lengths
    Ref y
    Ref hidden          # these two start as the first state, and end as the last
    Ref cell
    Py_ssize_t gates
    Py_ssize_t steps
    Py_ssize_t batch
    Py_ssize_t batch_block
    Py_ssize_t units
    Py_ssize_t directions
    bint[2] backwards
    Operation[2][3] activations
    float clip
    float cell_clip
    bint couples_gates
    bint resets_after

# What one sequence has at one step.
cdef struct Row:
    const float* projected
    float* sums
    float* spare
    float* hidden
    float* cell


cdef inline void add(float* y, const float* x, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        y[j] += x[j]


cdef inline void add_product(float* y, const float* a, const float* b, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count):
        y[j] += a[j] * b[j]


cdef inline void clip(float* x, float limit, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t j
    for j in range(count if limit < INFINITY else 0):
        x[j] = limit if x[j] > limit else -limit if x[j] < -limit else x[j]


cdef void activate(const Operation* activation, float limit, float* x, Py_ssize_t count) noexcept nogil:
    cdef Block block
    block.rows = 1
    block.columns = count
    block.y = Operand(<char*>x, 0, sizeof(float))
    block.a = block.y
    clip(x, limit, count)
    operate(activation, &block)


cdef void finish_rnn(const Recurrence* p, const Operation* activations, Row row) noexcept nogil:
    add(row.sums, row.projected, p.units)
    activate(&activations[0], p.clip, row.sums, p.units)
    memcpy(row.hidden, row.sums, p.units * sizeof(float))


cdef void open_gru_gates(const Recurrence* p, const Operation* activations, Row row) noexcept nogil:
    """Leaves in the spare row what the candidate's weights multiply."""
    cdef Py_ssize_t units = p.units, j
    add(row.sums, row.projected, 2 * units)
    activate(&activations[0], p.clip, row.sums, 2 * units)
    for j in range(0 if p.resets_after else units):
        row.spare[j] = row.sums[units + j] * row.hidden[j]


cdef void finish_gru(const Recurrence* p, const Operation* activations, Row row) noexcept nogil:
    cdef Py_ssize_t units = p.units, j
    cdef float* update = row.sums
    cdef float* reset = row.sums + units
    cdef float* candidate = row.sums + 2 * units
    for j in range(units if p.resets_after else 0):
        candidate[j] *= reset[j]
    add(candidate, row.projected + 2 * units, units)
    activate(&activations[1], p.clip, candidate, units)
    for j in range(units):
        row.hidden[j] = (1 - update[j]) * candidate[j] + update[j] * row.hidden[j]


cdef void finish_lstm(
    const Recurrence* p, const Operation* activations, const float* peepholes, Row row
) noexcept nogil:
    cdef Py_ssize_t units = p.units, j
    cdef float* into = row.sums
    cdef float* out = row.sums + units
    cdef float* forget = row.sums + 2 * units
    cdef float* candidate = row.sums + 3 * units
    add(row.sums, row.projected, 4 * units)
    if peepholes:
        add_product(into, peepholes, row.cell, units)
        add_product(forget, peepholes + 2 * units, row.cell, units)
    activate(&activations[0], p.clip, into, units)
    activate(&activations[0], p.clip, forget, units)
    activate(&activations[1], p.clip, candidate, units)
    for j in range(units if p.couples_gates else 0):
        forget[j] = 1 - into[j]
    for j in range(units):
        row.cell[j] = forget[j] * row.cell[j] + into[j] * candidate[j]
    clip(row.cell, p.cell_clip, units)
    if peepholes:
        add_product(out, peepholes + units, row.cell, units)
    activate(&activations[0], p.clip, out, units)
    memcpy(row.hidden, row.cell, units * sizeof(float))
    activate(&activations[2], INFINITY, row.hidden, units)
    for j in range(units):
        row.hidden[j] *= out[j]


cdef void multiply(
    const Recurrence* p, const Frame* frame, const Panels* panels, Py_ssize_t direction,
    Py_ssize_t rows, const float* a, float* sums,
) noexcept nogil:
    cdef Py_ssize_t width = ceil_div(panels.n, panels.nr) * panels.nr
    cdef const float* b = <const float*>(address(frame, panels.b) + direction * panels.direction_bytes)
    cdef Py_ssize_t a_stride = p.units * sizeof(float)
    cdef Matrices matrices = Matrices(
        rows, panels.n, p.units, panels.nr, panels.nr if rows > 1 else width,
        a, a_stride, b, sums, p.gates * a_stride, Batch(1, 0, 0, 0), NULL,
    )
    (<DenseGemm>panels.gemm)(&matrices)


cdef inline Row next_row(const Recurrence* p, Row first, Py_ssize_t i) noexcept nogil:
    cdef Py_ssize_t state = i * p.units, sums = state * p.gates
    return Row(
        first.projected + sums * p.directions, first.sums + sums, first.spare + state, first.hidden + state,
        first.cell + state,
    )


cdef int run_recurrence(const void* params, const Frame* frame, Py_ssize_t begin, Py_ssize_t end) noexcept nogil:
    cdef const Recurrence* p = <const Recurrence*>params
    cdef const int64_t* lengths = <const int64_t*>address(frame, p.lengths)
    cdef const float* projected = <const float*>address(frame, p.projected)
    cdef const float* peepholes
    cdef const Operation* activations
    cdef Py_ssize_t units = p.units, width = p.gates * units, item, direction, sequence, rows, state, count, step, i
    cdef Row first, row
    cdef float* y
    first.sums = <float*>frame.scratch
    first.spare = first.sums + p.batch_block * width
    for item in range(begin, end):
        direction, sequence = item % p.directions, item // p.directions * p.batch_block
        rows, state = min(p.batch_block, p.batch - sequence), (direction * p.batch + sequence) * units
        activations = p.activations[direction]
        peepholes = <const float*>address(frame, p.peepholes) + direction * 3 * units if p.peepholes.slot >= 0 else NULL
        first.hidden = <float*>address(frame, p.hidden) + state
        first.cell = <float*>address(frame, p.cell) + state
        for i in range(rows):
            count = lengths[sequence + i] if lengths else p.steps
            if not 0 <= count <= p.steps:
                return 1
            if count == 0:
                memset(first.hidden + i * units, 0, units * sizeof(float))
                memset(first.cell + i * units, 0, units * sizeof(float))
        for count in range(p.steps):
            step = p.steps - 1 - count if p.backwards[direction] else count
            first.projected = projected + ((step * p.batch + sequence) * p.directions + direction) * width
            multiply(p, frame, &p.panels[0], direction, rows, first.hidden, first.sums)
            if p.gates == GRU:
                for i in range(rows):
                    open_gru_gates(p, activations, next_row(p, first, i))
                multiply(
                    p, frame, &p.panels[1], direction, rows, first.hidden if p.resets_after else first.spare,
                    first.sums + 2 * units,
                )
            for i in range(rows):
                row = next_row(p, first, i)
                y = <float*>address(frame, p.y) + step * p.directions * p.batch * units + state + i * units
                if lengths and step >= lengths[sequence + i]:
                    memset(y, 0, units * sizeof(float))
                    continue
                if p.gates == RNN:
                    finish_rnn(p, activations, row)
                elif p.gates == GRU:
                    finish_gru(p, activations, row)
                else:
                    finish_lstm(p, activations, peepholes, row)
                memcpy(y, row.hidden, units * sizeof(float))
    return 0


def recurrence(Recurrence params):
    return bind(run_recurrence, &params, sizeof(params))
