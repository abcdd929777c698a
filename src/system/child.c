#include "system/child.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "system/clock.h"
#include "system/files.h"
#include "system/memory.h"
#include "system/text.h"

#define POLL_NS (5 * TH_MILLISECOND)

enum {
    STREAMS = 3
};

static const char *folders_to_search(char *const *variables) {
    for (; *variables; variables++) {
        if (strncmp(*variables, "PATH=", strlen("PATH=")) == 0) {
            return *variables + strlen("PATH=");
        }
    }
    return "/usr/local/bin:/usr/bin";
}

static bool find_program(const th_child *child, th_path *path) {
    const char *name = child->words[0];
    for (const char *next = folders_to_search(child->variables); *next;) {
        size_t length = strcspn(next, ":");
        th_format(path->text, sizeof path->text, "%.*s/%s", (int)length, next, name);
        if (length > 0 && access(path->text, X_OK) == 0 && !th_is_folder(path->text)) {
            return true;
        }
        next += length + (next[length] == ':');
    }
    errno = ENOENT;
    return false;
}

/* It shares the parent's memory until the exec, so no handler of the parent's may run. Ignoring a
 * signal drops one that came before the new session. */
static void become_program(const th_child *child, const char *path, const int streams[STREAMS],
                           pid_t parent) {
    sigset_t none;
    sigemptyset(&none);
    setsid();
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (int number = 1; number < SIGRTMIN; number++) {
        signal(number, SIG_IGN);
        signal(number, SIG_DFL);
    }
    for (int i = 0; i < STREAMS; i++) {
        dup2(streams[i], i);
    }
    sigprocmask(SIG_SETMASK, &none, NULL);
    if (getppid() == parent) {
        execve(path, child->words, child->variables);
    }
    _exit(127);
}

/* posix_spawn can't tie the child's life to ours. fork would copy a trainer's page tables, and
 * make its next step fault on every page that it writes. */
static pid_t start(const th_child *child, const char *path, const int streams[STREAMS]) {
    sigset_t all;
    sigset_t before;
    pid_t parent = getpid();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t id = vfork(); /* NOLINT(clang-analyzer-security.insecureAPI.vfork) */
    if (id == 0) {
        become_program(child, path, streams, parent); /* NOLINT(clang-analyzer-unix.Vfork) */
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return id;
}

/* Where the kernel keeps no such figures, the child always seems to be at work. */
static bool has_worked(pid_t id, uint64_t *traffic) {
    char path[48];
    uint64_t read = 0;
    uint64_t written = 0;
    uint64_t before = *traffic;
    th_format(path, sizeof path, "/proc/%ld/io", (long)id);
    th_read_figure(path, "rchar:", &read);
    th_read_figure(path, "wchar:", &written);
    *traffic = read + written;
    return *traffic != before || *traffic == 0;
}

static int await(const th_child *child, pid_t id) {
    uint64_t traffic = 0;
    int64_t idle_ns = 0; /* counted in naps, so that a pause of the job is not held against it */
    int problem = 0;
    int status = 0;
    pid_t ended = 0;
    while ((ended = waitpid(id, &status, WNOHANG)) == 0) {
        th_sleep(POLL_NS);
        idle_ns += POLL_NS;
        if (idle_ns % TH_SECOND == 0 && has_worked(id, &traffic)) {
            idle_ns = 0;
        }
        if (idle_ns > child->idle_ns || (child->cancelled && *child->cancelled)) {
            problem = idle_ns > child->idle_ns ? ETIMEDOUT : ECANCELED;
            kill(id, SIGKILL);
        }
    }
    if (ended < 0 || problem) {
        errno = ended < 0 ? errno : problem;
        return -1;
    }
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static bool read_stream(int file, th_buffer *text) {
    off_t bytes = lseek(file, 0, SEEK_END);
    char *space = bytes >= 0 ? th_buffer_reserve(text, (size_t)bytes) : NULL;
    if (!space || !th_read_at(file, space, (size_t)bytes, 0)) {
        return false;
    }
    text->length += (size_t)bytes;
    return true;
}

int th_run_child(th_child *child) {
    th_path path;
    int streams[STREAMS];
    bool ok = find_program(child, &path);
    for (int i = 0; i < STREAMS; i++) {
        streams[i] = ok ? memfd_create("stream", MFD_CLOEXEC) : -1;
        ok = streams[i] >= 0;
    }
    ok = ok && th_write_at(streams[0], child->input, strlen(child->input), 0);
    pid_t id = ok ? start(child, path.text, streams) : -1;
    int code = id > 0 ? await(child, id) : -1;
    ok = code >= 0 && read_stream(streams[1], &child->output) &&
         read_stream(streams[2], &child->errors);
    for (int i = 0; i < STREAMS && streams[i] >= 0; i++) {
        ok = th_close_file(streams[i], ok);
    }
    return ok ? code : -1;
}
