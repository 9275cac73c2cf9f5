/* `sandbox KIND COMMAND...` runs a command in a new sandbox of its own: a Landlock domain (`landlock`), a seccomp
 * filter (`seccomp`), or neither (`none`). A sandbox forbids only one thing that no test needs. */

#include "work.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/landlock.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

int main(int count, char **arguments) {
    REQUIRE(count > 2);
    if (strcmp(arguments[1], "none") != 0) REQUIRE(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) == 0);
    if (strcmp(arguments[1], "landlock") == 0) {
        struct landlock_ruleset_attr rules = {.handled_access_fs = LANDLOCK_ACCESS_FS_MAKE_BLOCK};
        int ruleset = syscall(SYS_landlock_create_ruleset, &rules, sizeof rules, 0);
        REQUIRE(ruleset >= 0 && syscall(SYS_landlock_restrict_self, ruleset, 0) == 0);
    }
    if (strcmp(arguments[1], "seccomp") == 0) {
        struct sock_filter rules[] = {
            BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
            BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_acct, 0, 1),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
            BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
        };
        REQUIRE(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, rules}) == 0);
    }
    REQUIRE(execvp(arguments[2], arguments + 2) == 0);
}
