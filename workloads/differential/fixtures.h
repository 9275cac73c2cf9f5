/* The things that the calls of blocking.c wait for. Each fixture function prepares one so that a call on it blocks, and
 * sets `wake` to a function that lets the call succeed. */
#pragma once

#include "work.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <linux/futex.h>
#include <linux/io_uring.h>
#include <mqueue.h>
#include <netinet/in.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/msg.h>
#include <sys/prctl.h>
#include <sys/sem.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/timerfd.h>
#include <sys/wait.h>

/* Every thread blocks this signal. */
#define AWAITED_SIGNAL SIGPWR

struct fixture {
    int timeout_ms;
    pthread_t thread;
    void (*wake)(struct fixture *), (*remove)(struct fixture *);
    /* The call blocks on `fd`, `id`, `word` or `aio`. `peer` is the descriptor by which the call is woken. */
    int fd, peer, id;
    uint32_t word;
    aio_context_t aio;
    struct sockaddr_storage address;
    socklen_t address_size;
    char path[32];
    uint64_t buffer[32];
    int open_fds[8], open_count;
};

static char large_block[1 << 18];
static const struct { long type; char text[8]; } sysv_message = {1};

/* Returns `fd`, which is closed when the fixture is released. */
static int keep(struct fixture *f, int fd) {
    if (fd >= 0) f->open_fds[f->open_count++] = fd;
    return fd;
}

static void release(struct fixture *f) {
    if (f->remove) f->remove(f);
    while (f->open_count) close(f->open_fds[--f->open_count]);
}

static void nothing(struct fixture *f) {}

/* Pipes, sockets and other descriptors */

static void write_to_peer(struct fixture *f) { REQUIRE(write(f->peer, "1234567\n", 8) == 8); }

static void drain_peer(struct fixture *f) {
    fcntl(f->peer, F_SETFL, O_NONBLOCK);
    while (read(f->peer, large_block, sizeof large_block) > 0) {}
}

static void fill(struct fixture *f) {
    fcntl(f->fd, F_SETFL, O_NONBLOCK);
    while (write(f->fd, large_block, 4096) > 0) {}
    fcntl(f->fd, F_SETFL, 0);
    f->wake = drain_peer;
}

/* Makes a pipe that has both data and room, and returns one of its ends. */
static int spare_pipe(struct fixture *f, int end) {
    int ends[2];
    REQUIRE(pipe(ends) == 0 && write(keep(f, ends[1]), large_block, 8) == 8);
    keep(f, ends[0]);
    return ends[end];
}

static void open_pipe(struct fixture *f, int end) {
    int ends[2];
    REQUIRE(pipe(ends) == 0);
    f->fd = keep(f, ends[end]), f->peer = keep(f, ends[!end]);
}

static void empty_pipe(struct fixture *f) { open_pipe(f, 0), f->wake = write_to_peer; }
static void full_pipe(struct fixture *f) { open_pipe(f, 1), fill(f); }

static void enlarge_pipe(struct fixture *f) { REQUIRE(fcntl(f->peer, F_SETPIPE_SZ, sizeof large_block) > 0); }
static void pipe_with_room(struct fixture *f) { open_pipe(f, 1), f->wake = enlarge_pipe; }

static void set_timeout(struct fixture *f, int option) {
    struct timeval timeout = {f->timeout_ms / 1000, f->timeout_ms % 1000 * 1000};
    REQUIRE(setsockopt(f->fd, SOL_SOCKET, option, &timeout, sizeof timeout) == 0);
}

static void open_socket_pair(struct fixture *f, int timeout_option) {
    int ends[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
    f->fd = keep(f, ends[0]), f->peer = keep(f, ends[1]);
    set_timeout(f, timeout_option);
}

static void empty_socket(struct fixture *f) { open_socket_pair(f, SO_RCVTIMEO), f->wake = write_to_peer; }
static void half_filled_socket(struct fixture *f) { empty_socket(f), write_to_peer(f); }
static void full_socket(struct fixture *f) { open_socket_pair(f, SO_SNDTIMEO), fill(f); }

/* Listens, with room for one connection, at a local address that the kernel chooses. */
static int listen_locally(struct fixture *f, int family) {
    struct sockaddr_in any = {family, 0, {htonl(INADDR_LOOPBACK)}};
    int fd = keep(f, socket(family, SOCK_STREAM, 0));
    REQUIRE(bind(fd, (struct sockaddr *)&any, family == AF_UNIX ? sizeof(sa_family_t) : sizeof any) == 0);
    f->address_size = sizeof f->address;
    REQUIRE(listen(fd, 0) == 0 && getsockname(fd, (struct sockaddr *)&f->address, &f->address_size) == 0);
    return fd;
}

static void connect_peer(struct fixture *f) { REQUIRE(connect(f->peer, (struct sockaddr *)&f->address, f->address_size) == 0); }
static void accept_one(struct fixture *f) { REQUIRE(close(accept(f->peer, NULL, NULL)) == 0); }

static void listener(struct fixture *f) {
    f->fd = listen_locally(f, AF_UNIX), f->peer = keep(f, socket(AF_UNIX, SOCK_STREAM, 0)), f->wake = connect_peer;
    set_timeout(f, SO_RCVTIMEO);
}

static void full_listener(struct fixture *f, int family) {
    int listening = listen_locally(f, family);
    f->peer = keep(f, socket(family, SOCK_STREAM, 0));
    connect_peer(f);
    REQUIRE(poll(&(struct pollfd){listening, POLLIN}, 1, -1) == 1);
    f->fd = keep(f, socket(family, SOCK_STREAM, 0)), f->peer = listening, f->wake = accept_one;
    set_timeout(f, SO_SNDTIMEO);
}

static void full_unix_listener(struct fixture *f) { full_listener(f, AF_UNIX); }
static void full_tcp_listener(struct fixture *f) { full_listener(f, AF_INET); }

static void counter(struct fixture *f) { f->fd = f->peer = keep(f, eventfd(0, 0)), f->wake = write_to_peer; }

static void poller(struct fixture *f) {
    counter(f);
    f->fd = keep(f, epoll_create1(0));
    REQUIRE(epoll_ctl(f->fd, EPOLL_CTL_ADD, f->peer, &(struct epoll_event){EPOLLIN}) == 0);
}

static void fire_timer(struct fixture *f) { timerfd_settime(f->fd, 0, &(struct itimerspec){.it_value = {0, 1}}, NULL); }
static void timer(struct fixture *f) { f->fd = keep(f, timerfd_create(CLOCK_MONOTONIC, 0)), f->wake = fire_timer; }

static void terminal(struct fixture *f) {
    f->peer = keep(f, posix_openpt(O_RDWR | O_NOCTTY)), f->wake = write_to_peer;
    REQUIRE(unlockpt(f->peer) == 0 && (f->fd = keep(f, open(ptsname(f->peer), O_RDWR | O_NOCTTY))) >= 0);
}

/* Files, in the working folder */

static void choose_path(struct fixture *f, const char *prefix) {
    static int serial;
    snprintf(f->path, sizeof f->path, "%sblocking-%d-%d", prefix, getpid(), serial++);
}

static void open_both_ends(struct fixture *f) { f->peer = open(f->path, O_RDWR); }

static void remove_fifo(struct fixture *f) {
    if (f->peer >= 0) close(f->peer);
    unlink(f->path);
}

static void fifo(struct fixture *f) {
    choose_path(f, "");
    REQUIRE(mkfifo(f->path, 0600) == 0);
    f->peer = -1, f->wake = open_both_ends, f->remove = remove_fifo;
}

static void unlock_file(struct fixture *f) {
    REQUIRE(flock(f->peer, LOCK_UN) == 0 && fcntl(f->peer, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK}) == 0);
}

static void locked_file(struct fixture *f) {
    choose_path(f, "");
    f->peer = keep(f, open(f->path, O_RDWR | O_CREAT, 0600)), f->fd = keep(f, open(f->path, O_RDWR)), f->wake = unlock_file;
    REQUIRE(flock(f->peer, LOCK_EX) == 0 && fcntl(f->peer, F_OFD_SETLK, &(struct flock){.l_type = F_WRLCK}) == 0);
    unlink(f->path);
}

/* Futexes, semaphores and message queues */

/* Tries until the thread is there to be woken. Changing the word instead would fail a wait that is being repeated. */
static void wake_futex(struct fixture *f) {
    for (int tries = 0; tries < 5000 && syscall(SYS_futex, &f->word, FUTEX_WAKE, 1) == 0; tries++) usleep(1000);
}

static void futex_word(struct fixture *f) { f->wake = wake_futex; }

static void post_semaphore(struct fixture *f) { REQUIRE(semop(f->id, &(struct sembuf){0, 1, 0}, 1) == 0); }
static void remove_semaphore(struct fixture *f) { semctl(f->id, 0, IPC_RMID); }

static void semaphore(struct fixture *f) {
    REQUIRE((f->id = semget(IPC_PRIVATE, 1, 0600)) >= 0);
    f->wake = post_semaphore, f->remove = remove_semaphore;
}

static void send_sysv_message(struct fixture *f) { REQUIRE(msgsnd(f->id, &sysv_message, 8, 0) == 0); }
static void take_sysv_message(struct fixture *f) { REQUIRE(msgrcv(f->id, large_block, 8, 0, 0) == 8); }
static void remove_sysv_queue(struct fixture *f) { msgctl(f->id, IPC_RMID, NULL); }

static void empty_sysv_queue(struct fixture *f) {
    REQUIRE((f->id = msgget(IPC_PRIVATE, 0600)) >= 0);
    f->wake = send_sysv_message, f->remove = remove_sysv_queue;
}

static void full_sysv_queue(struct fixture *f) {
    empty_sysv_queue(f);
    while (msgsnd(f->id, &sysv_message, 8, IPC_NOWAIT) == 0) {}
    f->wake = take_sysv_message;
}

static void send_posix_message(struct fixture *f) { REQUIRE(mq_send(f->fd, large_block, 8, 0) == 0); }
static void take_posix_message(struct fixture *f) { REQUIRE(mq_receive(f->fd, large_block, 8, NULL) == 8); }

static void empty_posix_queue(struct fixture *f) {
    choose_path(f, "/");
    f->fd = keep(f, mq_open(f->path, O_RDWR | O_CREAT | O_EXCL, 0600, &(struct mq_attr){.mq_maxmsg = 1, .mq_msgsize = 8}));
    REQUIRE(f->fd >= 0 && mq_unlink(f->path) == 0);
    f->wake = send_posix_message;
}

static void full_posix_queue(struct fixture *f) { empty_posix_queue(f), send_posix_message(f), f->wake = take_posix_message; }

/* Asynchronous I/O. Contexts and mappings are left for the exit to free, which takes much less time. */

static void aio_poll(struct fixture *f) {
    counter(f);
    struct iocb request = {.aio_lio_opcode = IOCB_CMD_POLL, .aio_fildes = f->fd, .aio_buf = POLLIN}, *requests = &request;
    REQUIRE(syscall(SYS_io_setup, 1, &f->aio) == 0 && syscall(SYS_io_submit, f->aio, 1L, &requests) == 1);
}

static void submit_to_ring(struct fixture *f) { REQUIRE(syscall(SYS_io_uring_enter, f->fd, 1, 0, 0, NULL, 0L) == 1); }

/* An io_uring with one request that is ready to be submitted. The request is all zeros, and so does nothing. */
static void ring(struct fixture *f) {
    struct io_uring_params parameters = {0};
    REQUIRE((f->fd = keep(f, syscall(SYS_io_uring_setup, 1, &parameters))) >= 0);
    char *queue = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, f->fd, IORING_OFF_SQ_RING);
    REQUIRE(queue != MAP_FAILED);
    *(uint32_t *)(queue + parameters.sq_off.tail) = 1;
    f->wake = submit_to_ring;
}

/* Children and signals */

static void kill_child(struct fixture *f) { kill(f->id, SIGKILL); }

static void remove_child(struct fixture *f) {
    if (waitpid(f->id, NULL, WNOHANG) == 0) kill_child(f), waitpid(f->id, NULL, 0);
}

static void child(struct fixture *f) {
    REQUIRE((f->id = fork()) >= 0);
    if (f->id == 0) prctl(PR_SET_PDEATHSIG, SIGKILL), pause(), _exit(1);
    f->wake = kill_child, f->remove = remove_child;
}

static sigset_t awaited_signals(void) {
    sigset_t set;
    sigemptyset(&set);
    sigaddset(&set, AWAITED_SIGNAL);
    return set;
}

static void send_awaited_signal(struct fixture *f) { pthread_kill(f->thread, AWAITED_SIGNAL); }

static void awaited_signal(struct fixture *f) {
    sigset_t awaited = awaited_signals();
    f->fd = keep(f, signalfd(-1, &awaited, 0)), f->wake = send_awaited_signal;
}
