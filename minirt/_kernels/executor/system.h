/* All that the executor needs from the processor and from the operating system. */
#pragma once
#include <stdint.h>

#if defined(__x86_64__)
#include <xmmintrin.h>
static inline void cpu_relax(void) { _mm_pause(); }
static inline uint64_t float_mode(void) { return _mm_getcsr(); }
static inline void set_float_mode(uint64_t mode) { _mm_setcsr((unsigned)mode); }
#define KERNEL_FLOAT_MODE 0x9FC0 /* round to nearest, no traps, denormals read and written as zero */
#elif defined(__aarch64__)
static inline void cpu_relax(void) { __asm__ volatile("yield"); }
static inline uint64_t float_mode(void) {
  uint64_t mode;
  __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
  return mode;
}
static inline void set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#define KERNEL_FLOAT_MODE (1 << 24)
#else
static inline void cpu_relax(void) {}
static inline uint64_t float_mode(void) { return 0; }
static inline void set_float_mode(uint64_t mode) { (void)mode; }
#define KERNEL_FLOAT_MODE 0
#endif

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#define NOGDI
#include <windows.h>

typedef struct { SRWLOCK lock; CONDITION_VARIABLE wake; } Bed;
static inline void make_bed(Bed *bed) { *bed = (Bed){SRWLOCK_INIT, CONDITION_VARIABLE_INIT}; }
static inline void lock_bed(Bed *bed) { AcquireSRWLockExclusive(&bed->lock); }
static inline void unlock_bed(Bed *bed) { ReleaseSRWLockExclusive(&bed->lock); }
static inline void sleep_in(Bed *bed) { SleepConditionVariableSRW(&bed->wake, &bed->lock, INFINITE, 0); }
static inline void wake_all_in(Bed *bed) { WakeAllConditionVariable(&bed->wake); }
static inline void yield_core(void) { SwitchToThread(); }
static inline void call_in_forked_child(void (*function)(void)) { (void)function; }

static inline double seconds_now(void) {
  LARGE_INTEGER ticks, frequency;
  QueryPerformanceCounter(&ticks);
  QueryPerformanceFrequency(&frequency);
  return (double)ticks.QuadPart / frequency.QuadPart;
}

typedef DWORD ThreadResult;
static int start_thread(ThreadResult (*function)(void *), void *argument) {
  HANDLE handle = CreateThread(NULL, 0, function, argument, 0, NULL);
  return handle && CloseHandle(handle);
}
#else
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <time.h>

/* Where idle threads sleep. */
typedef struct { pthread_mutex_t lock; pthread_cond_t wake; } Bed;
static inline void make_bed(Bed *bed) { *bed = (Bed){PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER}; }
static inline void lock_bed(Bed *bed) { pthread_mutex_lock(&bed->lock); }
static inline void unlock_bed(Bed *bed) { pthread_mutex_unlock(&bed->lock); }
static inline void sleep_in(Bed *bed) { pthread_cond_wait(&bed->wake, &bed->lock); }
static inline void wake_all_in(Bed *bed) { pthread_cond_broadcast(&bed->wake); }
static inline void yield_core(void) { sched_yield(); }
static inline void call_in_forked_child(void (*function)(void)) { pthread_atfork(NULL, NULL, function); }

static inline double seconds_now(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec + 1e-9 * now.tv_nsec;
}

typedef void *ThreadResult;
static int start_thread(ThreadResult (*function)(void *), void *argument) {
  sigset_t all, before;
  pthread_t handle;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before); /* signals belong to the program's own threads */
  int error = pthread_create(&handle, NULL, function, argument);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  if (!error) pthread_detach(handle);
  return !error;
}
#endif
