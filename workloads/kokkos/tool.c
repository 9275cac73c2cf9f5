/* A Kokkos tool of the user's own. It counts the kernels named `fill`, and checks that each kernel's end
 * callback gets the id that its begin callback set. */

#include "work.h"

static uint64_t begun, fills;

void kokkosp_begin_parallel_for(const char *label, uint32_t device, uint64_t *id) {
    *id = ++begun;
    fills += strcmp(label, "fill") == 0;
}

void kokkosp_end_parallel_for(uint64_t id) { REQUIRE(id == begun); }

void kokkosp_finalize_library(void) { printf("%lu fills\n", fills); }
