// Spends time on one kind of data for each word of input, and then answers with the address of its unnamed
// mapping and the seconds taken.
#include <sys/mman.h>

#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

extern "C" __attribute__((noipa)) void Mitos_add_symbol(const char *, void *, size_t, size_t *, unsigned) {}

constexpr long LEN = 1 << 16;
float grid[64][32][32];
struct Model {
    std::vector<int> weights = std::vector<int>(LEN);
    int **rows = new int *[4]{new int[LEN], new int[LEN], new int[LEN], new int[LEN]};
} model;

// Writes to a block for some time. The address is passed as an integer, so that no variable here names the block.
__attribute__((noipa)) static void hammer(unsigned long address, int milliseconds = 150) {
    auto end = std::chrono::steady_clock::now() + std::chrono::milliseconds(milliseconds);
    while (std::chrono::steady_clock::now() < end)
        for (long index = 0; index < LEN; index += 16) __atomic_fetch_add((int *)address + index, 1, __ATOMIC_RELAXED);
}

#define HAMMER(pointer, ...) hammer((unsigned long)(pointer), ##__VA_ARGS__)

// Uses three blocks in turn, of which block two gets the address that block one had.
__attribute__((noipa)) static void reuse() {
    auto first = (unsigned long)malloc(4 * LEN); // first
    hammer(first, 100), free((void *)first);
    auto second = (unsigned long)new int[LEN]; // second
    if (second != first) abort();
    hammer(second, 300), delete[] (int *)second;
    auto third = (unsigned long)mmap(0, 4 * LEN, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0); // third
    hammer(third), munmap((void *)third, 4 * LEN);
}

__attribute__((noipa)) static void on_stack() {
    int local[LEN];
    HAMMER(local);
}

static void churn(long count) {
    for (long index = 0; index < count; index++) {
        auto *volatile block = (char *)malloc(16 + index % 200);
        *block = 1, free(block);
    }
}

int main() {
    free(*(void *volatile *)new void *(malloc(8 * LEN)));
    auto secret = (unsigned long)mmap(0, 4 * LEN, 3, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    setvbuf(stdout, nullptr, _IOLBF, 0);
    puts("ready");
    for (char line[32]; scanf("%31s", line) == 1;) {
        std::string word = line;
        auto began = std::chrono::steady_clock::now();
        size_t dimensions[] = {128, LEN / 128};
        if (word == "global") HAMMER(grid);
        if (word == "members") HAMMER(model.weights.data()), HAMMER(model.rows[2]);
        if (word == "reuse") reuse();
        if (word == "stack") on_stack();
        if (word == "declare") Mitos_add_symbol("=field, \"one\"", (void *)secret, 4, dimensions, 2);
        if (word == "secret") hammer(secret);
        if (word == "churn") churn(200000000);
        printf("%lu %f\n", secret, std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count());
    }
}
