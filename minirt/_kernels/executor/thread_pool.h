/* The thread pool.
 *
 * A job is cut into chunks, and each thread starts with an equal share of them: the same part of every layer, so
 * what a thread wrote is mostly what it reads next. A thread that runs out takes chunks from the far end of the
 * others' shares. The caller therefore waits only for chunks in progress, never for a worker that has not started.
 */
#pragma once
#include <stdatomic.h>
#include <stddef.h>
#include <stdint.h>

#include "system.h"

enum {
  MAX_THREADS = 64,
  CHUNKS_PER_THREAD = 8, /* enough to even out a slow thread, few enough that claiming them costs nothing */
  SPINS_PER_YIELD = 256, /* a spinning thread must not keep a working one off a shared core for long */
};
#define SPIN_SECONDS 3e-4 /* bridges the serial steps of a run and the gap to the next; waking takes ~50 us */

/* `resumes` says that this thread has just run the items before `begin`. */
typedef int (*job_function)(void *context, int thread, ptrdiff_t begin, ptrdiff_t end, int resumes);

/* A share is one word, so that one compare-and-swap claims a chunk. It names the job's thread count too, or a worker
 * that was held up since a wider job could claim a chunk of one that has no scratch for it. */
#define SHARE(threads, first, end) ((uint64_t)(threads) << 32 | (uint64_t)(first) << 16 | (uint64_t)(end))
#define SHARE_THREADS(share) ((int)((share) >> 32))
#define SHARE_FIRST(share) ((int)((share) >> 16 & 0xFFFF))
#define SHARE_END(share) ((int)((share) & 0xFFFF))

static struct {
  struct {
    _Alignas(64) _Atomic uint64_t chunks;
    /* Valid only while a chunk of this share is claimed and unfinished. */
    job_function function;
    void *context;
    ptrdiff_t items;
    int chunk_count;
  } shares[MAX_THREADS];
  _Alignas(64) atomic_int unfinished;
  atomic_int failure;
  _Alignas(64) atomic_int sleepers;
  atomic_int taken;
  int workers;
  Bed bed;
} pool;

static inline int share_has_work(int owner) {
  uint64_t share = atomic_load(&pool.shares[owner].chunks);
  return SHARE_FIRST(share) < SHARE_END(share);
}

/* Run chunks of one share until it has none left, and return how many. */
static int drain_share(int thread, int owner) {
  int done = 0;
  uint64_t share = atomic_load(&pool.shares[owner].chunks);
  while (thread < SHARE_THREADS(share) && SHARE_FIRST(share) < SHARE_END(share)) {
    int chunk = thread == owner ? SHARE_FIRST(share) : SHARE_END(share) - 1;
    uint64_t rest = thread == owner ? share + SHARE(0, 1, 0) : share - 1;
    if (!atomic_compare_exchange_weak(&pool.shares[owner].chunks, &share, rest)) continue;
    ptrdiff_t items = pool.shares[owner].items, chunks = pool.shares[owner].chunk_count;
    int result = pool.shares[owner].function(pool.shares[owner].context, thread, items * chunk / chunks,
                                             items * (chunk + 1) / chunks, thread == owner && done);
    if (result) atomic_store(&pool.failure, result);
    done++;
    share = rest;
  }
  return done;
}

static void drain(int thread) {
  int threads = SHARE_THREADS(atomic_load(&pool.shares[thread].chunks));
  for (int next = 0; next < threads; next++) {
    int done = drain_share(thread, (thread + next) % threads);
    if (done) atomic_fetch_sub(&pool.unfinished, done);
  }
}

static void wait_for_work(int thread) {
  double deadline = 0;
  for (unsigned spins = 1; !share_has_work(thread); spins++) {
    cpu_relax();
    if (spins % SPINS_PER_YIELD) continue;
    yield_core();
    if (!deadline) deadline = seconds_now() + SPIN_SECONDS;
    if (seconds_now() < deadline) continue;
    lock_bed(&pool.bed);
    atomic_fetch_add(&pool.sleepers, 1);
    if (!share_has_work(thread)) sleep_in(&pool.bed);
    atomic_fetch_sub(&pool.sleepers, 1);
    unlock_bed(&pool.bed);
    deadline = 0; /* the job that woke us may be over already, and the next is near: spin again */
  }
}

static ThreadResult worker_main(void *argument) {
  int thread = (int)(intptr_t)argument;
  set_float_mode(KERNEL_FLOAT_MODE);
  for (;;) {
    wait_for_work(thread);
    drain(thread);
  }
  return 0;
}

/* Only the forking thread lives on in a child, so the child starts from an empty pool. */
static void pool_reset(void) {
  for (int thread = 0; thread < MAX_THREADS; thread++) atomic_store(&pool.shares[thread].chunks, 0);
  atomic_store(&pool.sleepers, 0);
  atomic_store(&pool.taken, 0);
  pool.workers = 0;
  make_bed(&pool.bed);
}

static void pool_init(void) {
  pool_reset();
  call_in_forked_child(pool_reset);
}

/* Take the pool, and return how many threads there are to use. With 1 it was not taken: another run has it. */
static int pool_acquire(int threads) {
  if (threads < 2 || atomic_exchange(&pool.taken, 1)) return 1;
  while (pool.workers + 1 < threads && start_thread(worker_main, (void *)(intptr_t)(pool.workers + 1))) pool.workers++;
  if (!pool.workers) atomic_store(&pool.taken, 0);
  return threads < pool.workers + 1 ? threads : pool.workers + 1;
}

static void pool_release(void) { atomic_store(&pool.taken, 0); }

/* Run `function` over [0, items), the caller being thread 0. Returns 0, or what a failed chunk returned. */
static int pool_run(int threads, job_function function, void *context, ptrdiff_t items) {
  int chunks = items < threads * CHUNKS_PER_THREAD ? (int)items : threads * CHUNKS_PER_THREAD;
  atomic_store_explicit(&pool.failure, 0, memory_order_relaxed);
  atomic_store_explicit(&pool.unfinished, chunks, memory_order_relaxed);
  for (int thread = threads - 1; thread >= 0; thread--) {
    pool.shares[thread].function = function;
    pool.shares[thread].context = context;
    pool.shares[thread].items = items;
    pool.shares[thread].chunk_count = chunks;
    atomic_store(&pool.shares[thread].chunks,
                 SHARE(threads, chunks * thread / threads, chunks * (thread + 1) / threads));
  }
  if (atomic_load(&pool.sleepers)) {
    lock_bed(&pool.bed);
    wake_all_in(&pool.bed);
    unlock_bed(&pool.bed);
  }
  drain(0);
  for (unsigned spins = 1; atomic_load(&pool.unfinished); spins++) {
    cpu_relax();
    if (spins % SPINS_PER_YIELD == 0) yield_core();
  }
  return atomic_load(&pool.failure);
}
