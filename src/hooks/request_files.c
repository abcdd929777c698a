/* A file named STOP or SAVE in the run folder asks for that, and is removed when it is seen. */
#include <fcntl.h>
#include <unistd.h>

#include "standard.h"

#define POLL_NS (TH_NS_A_SECOND / 4)

static bool take_file(const th_run *run, const char *name) {
    /* Opening the folder makes NFS look again, where it would remember a name as missing. */
    int folder = open(th_folder(run), O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (folder < 0) {
        return false;
    }
    bool taken = faccessat(folder, name, F_OK, 0) == 0 && unlinkat(folder, name, 0) == 0;
    close(folder);
    return taken;
}

static void poll_files(th_run *run, void *user) {
    (void)user;
    if (take_file(run, "STOP")) {
        th_end(run, TH_STOPPED, TH_BY_STOP_FILE, "the file STOP");
    }
    if (take_file(run, "SAVE")) {
        th_checkpoint(run);
    }
}

void th_add_request_files(th_run *run) {
    if (th_rank(run) != 0 || th_get_options(run)->read_only) {
        return;
    }
    /* A request from before this launch was meant for an earlier one. */
    if (take_file(run, "STOP")) {
        th_print(run, "removed a STOP file from before this launch");
    }
    take_file(run, "SAVE");
    th_watch(run, POLL_NS, poll_files, NULL);
}
