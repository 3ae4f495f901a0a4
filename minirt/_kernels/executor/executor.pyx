"""Runs a plan: checks the inputs, makes the outputs, and calls the steps without the GIL.

arena: [an address for each slot][scratch for each thread][the activations], lent for one run at a time
"""

cimport numpy as cnp
from cpython.exc cimport PyErr_CheckSignals
from cpython.mem cimport PyMem_Calloc, PyMem_Free
from libc.stdint cimport int64_t, uint64_t
from libc.string cimport memcpy, memset

from minirt._kernels.executor.step cimport Frame, StepFunction

cdef extern from "thread_pool.h" nogil:
    ctypedef int (*job_function)(void*, int, Py_ssize_t, Py_ssize_t, bint) noexcept nogil
    enum:
        MAX_THREADS
        KERNEL_FLOAT_MODE
    uint64_t float_mode()
    void set_float_mode(uint64_t mode)
    double seconds_now()
    void pool_init()
    int pool_acquire(int threads)
    void pool_release()
    int pool_run(int threads, job_function function, void* context, Py_ssize_t items)

from minirt.core.errors import InputError

cnp.import_array()
pool_init()

THREAD_LIMIT = MAX_THREADS

cdef double SIGNAL_INTERVAL = 0.05   # seconds; Ctrl-C feels immediate
# Handing a step to a second core and hearing back takes about a microsecond, and its data is in the wrong cache.
cdef double PARALLEL_CYCLES = 2500

# A step's part in a pipeline: see pipeline.pxi.
cdef struct Pipe:
    int followers           # the first step has the number of the others
    Py_ssize_t progress     # offsets in the scratch
    Py_ssize_t ring
    Py_ssize_t ring_rows    # 0 for the last step
    Py_ssize_t slot         # of the map that the ring stands in for
    Py_ssize_t row_bytes
    Py_ssize_t height
    Py_ssize_t items_per_row
    Py_ssize_t stride       # of its window over the rows of the step before
    Py_ssize_t before
    bint wraps              # it finds those rows in their ring itself

cdef struct Step:
    StepFunction function   # NULL for a step in Python
    const char* params
    Py_ssize_t items
    Py_ssize_t portion      # the items to run between two looks at the clock
    bint parallel
    bint is_long            # the clock is read after it. That takes as long as a tiny step
    Pipe pipe

cdef struct Slot:
    size_t place            # an address, or an offset into the arena
    bint in_arena

# After each turn of a loop, a result becomes an input, or the next entry of a stack.
cdef struct Copy:
    const char* source
    char* target
    Py_ssize_t size
    Py_ssize_t advance

cdef struct Turns:
    Py_ssize_t left
    int64_t* counter
    const char* condition   # a bool
    Copy* copies
    Py_ssize_t copy_count

cdef struct Job:
    const Step* step
    char** buffers
    char* scratch
    Py_ssize_t scratch_size
    Py_ssize_t slot_count
    bint timed
    Py_ssize_t first        # the step's items before this one are done

include "pipeline.pxi"


cdef int run_items(void* context, int thread, Py_ssize_t begin, Py_ssize_t end, bint resumes) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Frame frame = Frame(job.buffers, job.scratch + thread * job.scratch_size, resumes, NULL)
    return job.step.function(job.step.params, &frame, job.first + begin, job.first + end)


cdef bint starts_a_turn(Turns* turns) noexcept nogil:
    """Ends the turn that has run, if that is not done yet."""
    cdef Copy* copy
    cdef Py_ssize_t index
    if not turns or not turns.left:
        return False
    for index in range(turns.copy_count):
        copy = &turns.copies[index]
        memcpy(copy.target, copy.source, copy.size)
        copy.target += copy.advance
    turns.counter[0] += 1
    turns.left = turns.left - 1 if turns.condition[0] else 0
    return turns.left > 0


cdef class Port:
    """An input or an output: a dense array of one shape and dtype, which fills a slot."""

    cdef str name
    cdef Py_ssize_t slot
    cdef cnp.ndarray sizes
    cdef cnp.dtype dtype

    def __init__(self, str name, view):
        self.name = name
        self.slot = view.slot
        self.sizes = cnp.PyArray_FROM_OT(view.shape, cnp.NPY_INTP)
        self.dtype = view.dtype

    cdef bint fits(self, object candidate) noexcept:
        if not cnp.PyArray_CheckExact(candidate):
            return False
        cdef cnp.ndarray array = <cnp.ndarray>candidate
        cdef Py_ssize_t axis
        if array.ndim != self.sizes.shape[0] or not cnp.PyArray_ISCARRAY_RO(array):
            return False
        for axis in range(array.ndim):
            if array.shape[axis] != (<cnp.npy_intp*>self.sizes.data)[axis]:
                return False
        return array.descr is self.dtype or cnp.PyArray_EquivTypes(array.descr, self.dtype)

    cdef cnp.ndarray empty(self):
        return cnp.PyArray_EMPTY(self.sizes.shape[0], <cnp.npy_intp*>self.sizes.data, self.dtype.type_num, 0)


cdef class Executor:
    """Any number of threads may call `run` at once.

    Each of `steps` is a NativeStep, or a function of the arena and the ports. `pipes` has those in a pipeline.
    """

    cdef Step* steps
    cdef Slot* slots
    cdef Py_ssize_t step_count, slot_count
    cdef list params, handlers, inputs, outputs, arenas
    cdef object allocate
    cdef object constants   # keeps alive what the slots point at
    cdef Py_ssize_t scratch_start, scratch_size, arena_size
    cdef int threads

    def __cinit__(
        self, plan, list steps, dict pipes, double portion_cycles, Py_ssize_t slot_count, int threads,
        Py_ssize_t scratch_start, Py_ssize_t scratch_size, list arenas, allocate,
    ):
        cdef Step* step
        cdef double cycles
        self.step_count = len(steps)
        self.slot_count = slot_count
        self.steps = <Step*>PyMem_Calloc(self.step_count + 1, sizeof(Step))
        self.slots = <Slot*>PyMem_Calloc(self.slot_count + 1, sizeof(Slot))
        if not self.steps or not self.slots:
            raise MemoryError
        self.params = [None] * self.step_count   # keeps alive what self.steps points into
        self.handlers = list(steps)
        for index, given in enumerate(steps):
            if not callable(given):
                step, cycles = &self.steps[index], given.cycles
                self.params[index] = given.params
                self.handlers[index] = given.title, given.failure
                step.function = <StepFunction><size_t>given.function
                step.params = self.params[index]
                step.items = given.items
                step.portion = <Py_ssize_t>min(step.items, threads * (1 + step.items * portion_cycles / max(cycles, 1)))
                step.parallel = step.items > 1 and (cycles >= PARALLEL_CYCLES or index in pipes)
                step.is_long = cycles >= PARALLEL_CYCLES
        for index, pipe in pipes.items():
            self.steps[index].pipe = pipe
        for slot, offset in plan.offsets.items():
            self.slots[slot] = Slot(scratch_start + threads * scratch_size + offset, True)
        for slot, data in plan.constants.items():
            self.slots[slot] = Slot(<size_t>(<cnp.ndarray?>data).data, False)
        self.inputs = [Port(name, view) for name, view in plan.inputs.items()]
        self.outputs = [Port(name, view) for name, view in plan.outputs.items()]
        self.threads = threads
        self.scratch_start = scratch_start
        self.scratch_size = scratch_size
        self.arena_size = scratch_start + threads * scratch_size + plan.arena_bytes
        self.arenas = arenas
        self.allocate = allocate
        self.constants = plan.constants

    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.slots)

    def run(self, dict feeds, cnp.ndarray seconds=None):
        """The outputs by name, or None unless the feeds are exactly the dense arrays that the plan was made for.

        `seconds`, if given, is a float64 array that gets the time of each step.
        """
        cdef Port port
        cdef list arrays = []
        cdef dict results = {}
        if len(feeds) != len(self.inputs):
            return None
        for port in self.inputs:
            array = feeds.get(port.name)
            if not port.fits(array):
                return None
            arrays.append(array)
        for port in self.outputs:
            array = results[port.name] = port.empty()
            arrays.append(array)

        self.run_in_an_arena(arrays, NULL if seconds is None else <double*>seconds.data, NULL)
        return results

    def empty_outputs(self):
        return {(<Port>port).name: (<Port>port).empty() for port in self.outputs}

    def repeat(self, dict arrays, list copies, cnp.ndarray counter, cnp.ndarray condition, Py_ssize_t most):
        """Runs as the body of a loop, on `arrays` for all its ports, until `condition` fails or for `most` turns.

        `copies` are pairs of dense arrays. A target with one more axis than its source is a stack.
        """
        cdef bytearray memory = bytearray(len(copies) * sizeof(Copy))
        cdef Turns turns = Turns(most, <int64_t*>counter.data, condition.data, <Copy*><char*>memory, len(copies))
        cdef cnp.ndarray source, target
        for index, (source, target) in enumerate(copies):
            turns.copies[index] = Copy(
                source.data, target.data, source.nbytes, source.nbytes if target.ndim > source.ndim else 0
            )
        self.run_in_an_arena([arrays[(<Port>port).name] for port in self.inputs + self.outputs], NULL, &turns)

    cdef int run_in_an_arena(self, list arrays, double* seconds, Turns* turns) except -1:
        cdef cnp.ndarray arena = self.arenas.pop() if self.arenas else None
        if arena is None or arena.shape[0] < self.arena_size:
            arena = self.allocate(self.arena_size)
        try:
            return self.run_steps(arena, arrays, seconds, turns)
        finally:
            self.arenas.append(arena)

    cdef int run_steps(self, cnp.ndarray arena, list arrays, double* seconds, Turns* turns) except -1:
        cdef Job job = Job(
            NULL, <char**>arena.data, arena.data + self.scratch_start, self.scratch_size,
            self.slot_count, seconds != NULL, 0,
        )
        cdef Py_ssize_t index, input_count = len(self.inputs)
        cdef Port port
        cdef int failure = 0
        cdef double start
        for index in range(self.slot_count):
            job.buffers[index] = <char*>(self.slots[index].place + self.slots[index].in_arena * <size_t>arena.data)
        for index in range(len(arrays)):
            port = self.inputs[index] if index < input_count else self.outputs[index - input_count]
            job.buffers[port.slot] = (<cnp.ndarray>arrays[index]).data

        index = 0
        while index < self.step_count or starts_a_turn(turns):
            PyErr_CheckSignals()
            if index == self.step_count:
                index = 0
            elif self.steps[index].function:
                with nogil:
                    failure = self.run_native(&job, &index, seconds, turns)
                if failure:
                    raise InputError(": ".join(self.handlers[index]))
            else:
                start = seconds_now()
                self.handlers[index](arena, arrays)
                if seconds:
                    seconds[index] = seconds_now() - start
                index += 1
        return 0

    cdef int run_native(self, Job* job, Py_ssize_t* index, double* seconds, Turns* turns) noexcept nogil:
        """Run steps from `index` on, until one fails, one is in Python, or it is time to look for signals."""
        cdef uint64_t callers_mode = float_mode()
        cdef int threads = pool_acquire(self.threads), failure = 0
        cdef double start = seconds_now(), before = start, now
        cdef job_function work
        cdef Py_ssize_t count
        set_float_mode(KERNEL_FLOAT_MODE)
        while self.steps[index[0]].function and before - start < SIGNAL_INTERVAL:   # a zeroed step ends the list
            job.step = &self.steps[index[0]]
            work = run_items
            if job.step.pipe.followers:
                work = run_rows
                start_pipeline(job, threads)
            count = job.step.items if job.timed else min(job.step.portion, job.step.items - job.first)
            if threads > 1 and job.step.parallel:
                failure = pool_run(threads, work, job, count)
            else:
                failure = work(job, 0, 0, count, False)
            if failure:
                break
            now = seconds_now() if seconds or job.step.is_long or index[0] % 32 == 0 else before
            if seconds:
                seconds[index[0]] = now - before
                if job.step.pipe.followers:
                    share_out_time(job, threads, seconds + index[0])
            before = now
            job.first += count
            if job.first == job.step.items:
                job.first = 0
                index[0] += 1 + job.step.pipe.followers
                if index[0] == self.step_count and starts_a_turn(turns):
                    index[0] = 0
        set_float_mode(callers_mode)
        if threads > 1:
            pool_release()
        return failure


def run_with_state(run, dict feeds, dict state, list updates, list outputs):
    """What a streaming model adds to each run. `updates` and `outputs` pair a name with that of a result."""
    cdef dict results = run(feeds | state)
    if results is None:
        return None
    state.update([(name, results[source]) for name, source in updates])   # all or nothing, whatever a signal does
    return {name: results[source] for name, source in outputs}
