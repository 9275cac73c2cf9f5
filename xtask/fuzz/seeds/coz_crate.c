/* The symbols and data that Rust's `coz` crate leaves in a program. A real Rust program is too large for a seed. */

struct counter {
    const char *name;
    unsigned long name_len, cell[2], kind;
} COUNTER = {"round", 5, {0}, 1};

void increment(struct counter *) __asm__("_ZN3coz7Counter9increment17h0123456789abcdefE");

__attribute__((noipa)) void increment(struct counter *counter) { counter->cell[0]++; }

int main(void) { increment(&COUNTER); }
