/* Callers that fight over the pool, for ThreadSanitizer to watch: see scripts/check_pool.sh.
 *
 * Each job reads what the one before wrote on other threads, with plain loads and stores. So any ordering that the
 * pool fails to give shows as a race, and a chunk that runs twice or never as a wrong number.
 */
#include <stdio.h>
#include <stdlib.h>

#include "thread_pool.h"

enum { CALLERS = 3, MOST_THREADS = 6, MOST_ITEMS = 100, ROUNDS = 1500, JOBS_PER_ROUND = 6, FAILED = 7 };

typedef struct {
  int *from, *to, items, threads, failing_item;
  long scratch[MOST_THREADS];
} Job;

static atomic_int chunks_on_workers;

static void require(int condition, const char *what) {
  if (condition) return;
  fprintf(stderr, "pool_stress: %s\n", what);
  abort();
}

static int add_one(void *context, int thread, ptrdiff_t begin, ptrdiff_t end, int resumes) {
  Job *job = context;
  require(thread < job->threads, "a thread that has no scratch took a chunk");
  job->scratch[thread]++;
  if (thread) atomic_fetch_add_explicit(&chunks_on_workers, 1, memory_order_relaxed);
  for (ptrdiff_t item = begin; item < end; item++) job->to[item] = job->from[job->items - 1 - item] + 1;
  if (begin % 7 == 0) sched_yield(); /* lets the others in, even on one core */
  return begin <= job->failing_item && job->failing_item < end ? FAILED : 0;
}

static void *caller(void *argument) {
  unsigned seed = (unsigned)(intptr_t)argument;
  for (int round = 0; round < ROUNDS; round++) {
    int numbers[2][MOST_ITEMS] = {{0}};
    int threads = pool_acquire(2 + rand_r(&seed) % (MOST_THREADS - 1)), items = 2 + rand_r(&seed) % (MOST_ITEMS - 1);
    for (int step = 0; step < JOBS_PER_ROUND; step++) {
      Job job = {numbers[step % 2], numbers[1 - step % 2], items, threads, rand_r(&seed) % (4 * items), {0}};
      int failure = threads > 1 ? pool_run(threads, add_one, &job, items) : add_one(&job, 0, 0, items, 0);
      require(failure == (job.failing_item < items ? FAILED : 0), "a failure was lost or made up");
    }
    if (threads > 1) pool_release();
    for (int item = 0; item < items; item++) require(numbers[0][item] == JOBS_PER_ROUND, "a wrong number");
    if (round % 4 == 0) nanosleep(&(struct timespec){0, 2000000}, NULL); /* long enough for the workers to sleep */
  }
  return NULL;
}

int main(void) {
  pthread_t callers[CALLERS];
  pool_init();
  for (intptr_t index = 0; index < CALLERS; index++) pthread_create(&callers[index], NULL, caller, (void *)index);
  for (int index = 0; index < CALLERS; index++) pthread_join(callers[index], NULL);
  require(chunks_on_workers > 0, "no worker ever ran");
  printf("The pool is clean; its workers ran %d chunks.\n", chunks_on_workers);
  return 0;
}
