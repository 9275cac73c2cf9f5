/* The kernel's structures, reduced to the members that the daemon looks up, and one type of most other kinds. */

struct sigaction { void (*sa_handler)(int); unsigned long sa_flags; };
struct k_sigaction { struct sigaction sa; };
struct sighand_struct { enum { FREE, TAKEN } lock; struct k_sigaction action[64]; };
typedef union { unsigned long bits; const volatile float unused; } sigset_t;

struct task_struct {
    unsigned ptrace, flag : 1;
    int pid, tgid;
    struct sighand_struct *sighand;
    sigset_t blocked;
} init_task;
