// Maps scratch memory, writes once to each page, and unmaps it, until it is killed. Page faults take most of the time.
#include <stdio.h>
#include <sys/mman.h>

enum { BYTES = 1 << 20, PAGE = 4096 };

int main(void) {
  puts("ready"), fflush(stdout);
  for (;;) {
    volatile char *scratch = mmap(0, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // the block
    for (long offset = 0; offset < BYTES; offset += PAGE) scratch[offset] = 1; // the first touch
    munmap((void *)scratch, BYTES);
  }
}
