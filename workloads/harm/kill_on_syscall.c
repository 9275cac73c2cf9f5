/* `kill_on_syscall RULE... /PROGRAM` runs a program under one seccomp filter for each rule. The rule `NUMBER` kills the
 * process for that syscall, and `NUMBER,INDEX,VALUE` does so only if the argument with that index has that value. */

#include "work.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stddef.h>
#include <sys/prctl.h>

static void add_filter(const char *rule) {
    unsigned number, index = 0, value = 0;
    int any_value = sscanf(rule, "%u,%u,%u", &number, &index, &value) == 1;
    struct sock_filter program[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 3),
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args) + 8 * index),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, value, 0, any_value ? 0 : 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){6, program}) == 0);
}

int main(int count, char **arguments) {
    while (*++arguments && **arguments != '/') add_filter(*arguments);
    REQUIRE(*arguments && execv(*arguments, arguments) == 0);
}
