# Runs neighbouring steps as a pipeline, so that a large map between two of them never leaves the cache.
#
# The work items are the last step's output rows. To make a row, a step first asks the step before it for the rows
# under its window that do not exist yet. Those go into a ring, just a window high, in the thread's scratch. The steps
# know nothing of this: each thread has a table of buffers of its own, in which the map's address is moved so that
# the wanted row falls on the ring.
#
# scratch: [the steps' own][a Progress][the table of buffers][the rings]

cdef enum:
    MAX_STEPS = 16

cdef struct Progress:
    Py_ssize_t[MAX_STEPS] next_row
    double[MAX_STEPS] seconds

PROGRESS_BYTES = sizeof(Progress)


cdef inline void place_row(const Pipe* pipe, const Frame* frame, Py_ssize_t row) noexcept nogil:
    cdef Py_ssize_t shift = (row % pipe.ring_rows - row) * pipe.row_bytes
    frame.buffers[pipe.slot] = <char*>(<size_t>frame.scratch + pipe.ring + shift)


cdef int make_row(const Job* job, const Frame* frame, Progress* progress, int index, Py_ssize_t row) noexcept nogil:
    cdef const Step* step = job.step + index
    cdef const Pipe* pipe = &step.pipe
    cdef const Pipe* source
    cdef Py_ssize_t top, first, wanted
    cdef int failure
    if index:
        source = &job.step[index - 1].pipe
        top = row // pipe.height * source.height
        first = row % pipe.height * pipe.stride - pipe.before
        for wanted in range(
            max(top + max(first, 0), progress.next_row[index - 1]), top + min(first + source.ring_rows, source.height)
        ):
            failure = make_row(job, frame, progress, index - 1, wanted)
            if failure:
                return failure
        if pipe.wraps:
            place_row(source, frame, 0)
    if pipe.ring_rows:
        place_row(pipe, frame, row)
    progress.next_row[index] = row + 1
    cdef double start = seconds_now() if job.timed else 0
    failure = step.function(step.params, frame, row * pipe.items_per_row, (row + 1) * pipe.items_per_row)
    if job.timed:
        progress.seconds[index] += seconds_now() - start
    return failure


cdef inline Progress* progress_of(const Job* job, int thread) noexcept nogil:
    return <Progress*>(job.scratch + thread * job.scratch_size + job.step.pipe.progress)


cdef int run_rows(void* context, int thread, Py_ssize_t begin, Py_ssize_t end, bint resumes) noexcept nogil:
    cdef const Job* job = <const Job*>context
    cdef Progress* progress = progress_of(job, thread)
    cdef Frame frame = Frame(<char**>(progress + 1), job.scratch + thread * job.scratch_size, False, NULL)
    cdef int last = job.step.pipe.followers, failure
    cdef Py_ssize_t row
    if progress.next_row[last] != job.first + begin:   # otherwise the rings still hold what the last chunk left there
        memset(progress.next_row, 0, sizeof(progress.next_row))
        memcpy(frame.buffers, job.buffers, job.slot_count * sizeof(char*))
    for row in range(job.first + begin, job.first + end):
        failure = make_row(job, &frame, progress, last, row)
        if failure:
            return failure
    return 0


cdef void start_pipeline(const Job* job, int threads) noexcept nogil:
    cdef int thread
    for thread in range(threads):
        progress_of(job, thread).next_row[job.step.pipe.followers] = -1
        if job.timed:
            memset(progress_of(job, thread).seconds, 0, MAX_STEPS * sizeof(double))


cdef void share_out_time(const Job* job, int threads, double* seconds) noexcept nogil:
    """The first step has the whole pipeline's time. Give each step its part, by what the threads spent in it."""
    cdef int count = job.step.pipe.followers + 1, thread, index
    cdef double elapsed = seconds[0], total = 0
    for index in range(count):
        seconds[index] = 0
        for thread in range(threads):
            seconds[index] += progress_of(job, thread).seconds[index]
        total += seconds[index]
    for index in range(count):
        seconds[index] *= elapsed / total if total else 0
