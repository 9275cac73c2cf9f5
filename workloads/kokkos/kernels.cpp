// Answers each line of input with a number. A count runs that many rounds of Kokkos kernels and gives their sum,
// `misbehave` makes unbalanced Kokkos calls, `tool` gives the address of a tool's callback or 0, and `rounds` gives the
// rounds of the background thread. `open` and `close` push and pop a region, and `obey` has the other commands.
//
// With the argument `busy`, one background thread is in malloc and dlopen all the while, and another runs rounds and
// checks their results. With `paced`, a heavy and a light kernel run in turn without end.

#include "work.h"

#include <Kokkos_Core.hpp>
#include <Kokkos_Profiling_ProfileSection.hpp>
#include <dlfcn.h>

#include <atomic>

static Kokkos::View<double *> *early;
static Kokkos::Profiling::ProfilingSection *early_section;
static std::atomic<long> rounds;

FUNCTION static long one_round() {
    Kokkos::Profiling::pushRegion("round");
    Kokkos::View<long *> values("values", 1000), copy("copy", 1000);
    long sum = 0;
    Kokkos::parallel_for("fill", 1000, [=](int index) { values(index) = index; });
    Kokkos::parallel_scan("prefix", 1000, [=](int index, long &partial, bool is_final) {
        partial += 1;
        if (is_final) values(index) += partial;
    });
    Kokkos::deep_copy(copy, values);
    // Kokkos 3.4 has the events of a fence, but leaves it to the program to raise them.
    uint64_t fence = 0;
    Kokkos::Tools::beginFence("settle", 0, &fence);
    Kokkos::fence();
    Kokkos::Tools::endFence(fence);
    Kokkos::parallel_reduce("sum", 1000, [=](int index, long &partial) { partial += copy(index); }, sum);
    Kokkos::Profiling::popRegion();
    return sum;
}

static void misbehave() {
    Kokkos::Profiling::popRegion();
    delete early;
    early = nullptr;
    Kokkos::parallel_for("say \"hi\"; a|b\n\xff", 1, [](int) {});
    Kokkos::Profiling::pushRegion("never closed");
}

// Opens a region inside a kernel, which deadlocks from Kokkos 4.4 if a tool makes Kokkos fence.
static void nest() {
    Kokkos::parallel_for("outer", 4, [](int) {
        Kokkos::Profiling::pushRegion("inside");
        Kokkos::Profiling::popRegion();
    });
}

// Runs two sections that overlap without nesting, and then one that has existed since the program began.
static void overlap_sections() {
    Kokkos::Profiling::ProfilingSection first("first"), second("second");
    first.start();
    second.start();
    first.stop();
    Kokkos::parallel_for("in second", 1, [](int) {});
    second.stop();
    early_section->start();
    early_section->stop();
}

// Raises the events of a kernel on a CUDA device, without running one.
static void pretend_device_kernel() {
    uint64_t kernel = 0;
    Kokkos::Tools::beginParallelFor("on device", uint32_t(Kokkos::Tools::Experimental::DeviceType::Cuda) << 24, &kernel);
    Kokkos::Tools::endParallelFor(kernel);
}

// Works on a View with no label for 0.2 s of CPU time, and returns the address of its data.
FUNCTION static long use_unlabelled_view() {
    Kokkos::View<long *> view("", 64); // the unlabelled View
    for (uint64_t end = nanoseconds(CLOCK_THREAD_CPUTIME_ID) + 200000000; nanoseconds(CLOCK_THREAD_CPUTIME_ID) < end;)
        for (int step = 0; step < 64000; step++) __atomic_fetch_add(&view(step % 64), 1, __ATOMIC_RELAXED);
    return (long)view.data();
}

// For `kernels COUNT MICROSECONDS`: runs that many kernels of about that length, and returns the nanoseconds for all.
static long time_kernels(const char *line) {
    long count = 0, microseconds = 0;
    REQUIRE(sscanf(line, "%*s %ld %ld", &count, &microseconds) == 2);
    uint64_t began = nanoseconds(CLOCK_MONOTONIC);
    for (long index = 0; index < count; index++)
        Kokkos::parallel_for("timed", Kokkos::RangePolicy<Kokkos::Serial>(0, 1), [=](int) { BURN(microseconds) });
    return nanoseconds(CLOCK_MONOTONIC) - began;
}

static void obey(const char *line) {
    long sum = 0;
    if (line[0] == 'o') Kokkos::Profiling::pushRegion("opened");
    if (line[0] == 'c') Kokkos::Profiling::popRegion();
    if (line[0] == 'n') nest();
    if (line[0] == 's') overlap_sections();
    if (line[0] == 'd') pretend_device_kernel();
    if (line[0] == 'u') sum = use_unlabelled_view();
    if (line[0] == 'k') sum = time_kernels(line);
    if (line[0] == 'm') misbehave();
    for (int left = atoi(line); left > 0; left--) sum += one_round();
    // The address of one callback shows whether Kokkos has a tool, and which.
    if (line[0] == 't') sum = (long)Kokkos::Tools::Experimental::get_callbacks().begin_parallel_for;
    printf("%ld\n", line[0] == 'r' ? rounds.load() : sum);
}

static void *run_rounds(void *) {
    for (double kept = 1;; rounds++, usleep(100)) {
        errno = EDOM;
        REQUIRE(one_round() == 1000000 && errno == EDOM && (kept += 1) == rounds + 2);
    }
}

static void *churn(void *) {
    for (unsigned step = 1;; step++) {
        void *library = dlopen("libresolv.so.2", RTLD_NOW), *volatile block = malloc(step * 7919 % 300000);
        REQUIRE(library && dlclose(library) == 0);
        free(block);
    }
}

static void *run_paced(void *) {
    for (;;) {
        Kokkos::parallel_for("heavy", 1, [](int) { BURN(3000) });
        Kokkos::parallel_for("light", 1, [](int) { BURN(1000) });
    }
}

int main(int count, char **arguments) {
    Kokkos::initialize();
    early = new Kokkos::View<double *>("early", 1 << 20);
    early_section = new Kokkos::Profiling::ProfilingSection("early");
    if (count > 1 && arguments[1][0] == 'b') start(churn, 0), start(run_rounds, 0);
    if (count > 1 && arguments[1][0] == 'p') start(run_paced, 0);
    char line[256];
    puts("ready");
    for (fflush(stdout); fgets(line, sizeof line, stdin); fflush(stdout)) obey(line);
    if (count > 1) _exit(0);
    delete early;
    Kokkos::finalize();
}
