// A slow and a fast function run on two threads and meet at a barrier.
//
// With the fast function at P% of the slow one, speeding up the slow one by S% gains min(S, 100 - P)%, and speeding up the
// fast one gains nothing. Both are thin callers of one template, so only the stack tells their time apart.
//
//   causal [rng|cpu|both] [PERCENT=70] [ITERATIONS=50] [SEED] [SLOW_AMOUNT=200000000] [ITERATIONS_PER_BARRIER=1]
//
// The amount is draws for `rng` and nanoseconds for `cpu`. The variant may also be fixed at build time with -DVARIANT.

#include <pthread.h>

#include <chrono>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <ctime>
#include <random>
#include <string>
#include <thread>

#include "marks.h"

#ifndef VARIANT
#define VARIANT "both"
#endif

DECLARE_MARK(iteration)
DECLARE_MARK(spin)

struct Slow;
struct Fast;

struct Job {
    bool rng;
    bool cpu;
    std::uint64_t amount;
    std::uint64_t seed;
};

static std::uint64_t thread_cpu_ns() {
    timespec now{};
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1'000'000'000ull + now.tv_nsec;
}

template <typename Pace>
[[gnu::noipa]] std::uint64_t work(const Job &job) {
    std::uint64_t sum = 0;
    if (job.rng) {
        std::mt19937 generator(job.seed);
        // Each draw feeds a chain of multiplications that outlasts it. Bare draws run a fifth faster or slower with what
        // shares the core, and then the gains stated at the top of this file would not hold.
        for (std::uint64_t draw = 0; draw < job.amount; ++draw) {
            const std::uint64_t value = generator();
#pragma GCC unroll 7
            for (int step = 0; step < 7; ++step) sum = sum * sum + value;
        }
    }
    if (job.cpu) {
        timespec now{};
        for (std::uint64_t end = thread_cpu_ns() + job.amount; now.tv_sec * 1'000'000'000ull + now.tv_nsec < end; ++sum) {
            clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
            MARK(spin);
        }
    }
    return sum;
}

[[gnu::noipa]] std::uint64_t slow_function(const Job &job) {
    return work<Slow>(job) + 1;  // the slow call site
}

[[gnu::noipa]] std::uint64_t fast_function(const Job &job) {
    return work<Fast>(job) + 1;  // the fast call site
}

static std::uint64_t argument(int count, char **values, int index, std::uint64_t otherwise) {
    if (index >= count) return otherwise;
    char *end = nullptr;
    const double value = std::strtod(values[index], &end);
    if (*end != '\0' || !(value >= 0)) {
        std::fprintf(stderr, "causal: %s is not a number\n", values[index]);
        std::exit(2);
    }
    return static_cast<std::uint64_t>(value);
}

int main(int count, char **values) {
    const std::string first = count > 1 ? values[1] : "";
    const bool named = first == "rng" || first == "cpu" || first == "both";
    const std::string variant = named ? first : VARIANT;
    const std::uint64_t percent = argument(count, values, named + 1, 70);
    const std::uint64_t iterations = argument(count, values, named + 2, 50);
    const std::uint64_t seed = argument(count, values, named + 3, std::random_device{}());
    const std::uint64_t amount = argument(count, values, named + 4, 200'000'000);
    const std::uint64_t per_barrier = std::max<std::uint64_t>(1, argument(count, values, named + 5, 1));

    pthread_barrier_t barrier;
    pthread_barrier_init(&barrier, nullptr, 2);
    auto run = [&](auto function, std::uint64_t own_amount, bool marks) {
        std::chrono::duration<double> busy{};
        for (std::uint64_t done = 1; done <= iterations; ++done) {
            const Job job{variant != "cpu", variant != "rng", own_amount, seed + done};
            const auto began = std::chrono::steady_clock::now();
            function(job);
            busy += std::chrono::steady_clock::now() - began;
            if (done % per_barrier == 0) pthread_barrier_wait(&barrier);
            if (marks) MARK(iteration);
        }
        return busy.count();
    };

    double fast_seconds = 0;
    std::thread fast([&] { fast_seconds = run(fast_function, amount * percent / 100, false); });
    const double slow_seconds = run(slow_function, amount, true);
    fast.join();
    std::printf("%s: slow %.3f s, fast %.3f s, ratio %.1f%% (expected %llu%%)\n", variant.c_str(), slow_seconds, fast_seconds,
                100 * fast_seconds / slow_seconds, static_cast<unsigned long long>(percent));
}
