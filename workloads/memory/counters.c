// Two threads count until they are killed. Their counters share a cache line; with -DPADDED each has its own, and with
// -DSAME both use one counter. With -DPLAIN the increments are not atomic.
#include <pthread.h>
#include <stdio.h>

struct counter {
#ifdef PADDED
  _Alignas(64)
#endif
  volatile long value;
};

_Alignas(64) struct counter counters[2];

static void *count(void *argument) {
  struct counter *own = argument;
  for (;;) {
#ifdef PLAIN
    own->value++;
#else
    __atomic_fetch_add(&own->value, 1, __ATOMIC_RELAXED), __atomic_fetch_add(&own->value, 1, __ATOMIC_RELAXED);
#endif
  }
}

int main(void) {
  pthread_t other;
#ifdef SAME
  pthread_create(&other, NULL, count, counters);
#else
  pthread_create(&other, NULL, count, counters + 1);
#endif
  puts("ready"), fflush(stdout);
  count(counters);
}
