// Temporary folders, each with a process that clears up if this one dies.
//
// A signal handler could not remove a folder safely, and would never hear of SIGKILL or a crash.
// Here it only waits for the janitor, so that all is gone by the time that this process is.
#include "support/scratch.h"

#include "support/file.h"
#include "support/hold_signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static const int stopping_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

// A signal handler has nowhere else to look.
static const Scratch *volatile innermost;

static void wait_for_janitor(const Scratch *scratch)
{
    close(scratch->lifeline);
    while (waitpid(scratch->janitor, NULL, 0) < 0 && errno == EINTR)
        continue;
}

// Also at exit, which running out of memory calls, as does NVRTC's own handler for these signals.
__attribute__((destructor)) static void clear_up(void)
{
    for (const Scratch *scratch = innermost; scratch; scratch = scratch->outer)
        wait_for_janitor(scratch);
}

static void clear_up_and_stop(int number)
{
    clear_up();
    signal(number, SIG_DFL);
    raise(number);
}

// Signals that are ignored, or handled elsewhere, stay so.
static void replace_handlers(void (*from)(int), void (*to)(int))
{
    struct sigaction action = {.sa_handler = to}, earlier;
    sigfillset(&action.sa_mask);
    for (size_t i = 0; i < COUNT_OF(stopping_signals); i++)
        if (sigaction(stopping_signals[i], NULL, &earlier) == 0 && earlier.sa_handler == from)
            sigaction(stopping_signals[i], &action, NULL);
}

// Its signals are held, so it outlives the request that it sends to its own group.
static _Noreturn void be_janitor(const char *path, int lifeline)
{
    enum { MOST_ATTEMPTS = 100, PAUSE_MICROSECONDS = 10000 };
    while (read(lifeline, &(char){0}, 1) < 0 && errno == EINTR)
        continue;
    bool leads = setpgid(0, 0) == 0;
    if (leads)
        kill(0, SIGTERM);
    // A program may add a file in the moment before it stops.
    for (int attempt = 0; attempt < MOST_ATTEMPTS && file_exists(path); attempt++) {
        usleep(PAUSE_MICROSECONDS);
        folder_remove(path);
    }
    if (leads)
        kill(0, SIGKILL);
    _exit(0);
}

// Returns 0 or an errno.
static int start_janitor(Scratch *scratch)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    scratch->lifeline = ends[1];
    scratch->janitor = fork();
    int cause = scratch->janitor < 0 ? errno : 0;
    if (scratch->janitor <= 0)
        close(ends[1]);
    if (scratch->janitor == 0)
        be_janitor(scratch->path, ends[0]);
    close(ends[0]);
    if (!cause)
        setpgid(scratch->janitor, scratch->janitor);
    return cause;
}

const char *scratch_open(Arena *arena, Scratch *scratch)
{
    *scratch = (Scratch){.outer = innermost};
    sigset_t earlier = hold_signals();
    const char *error = folder_create_temporary(arena, &scratch->path);
    int cause = error ? 0 : start_janitor(scratch);
    if (cause) {
        folder_remove(scratch->path);
        error = arena_format(arena, "cannot start a process: %s", strerror(cause));
    } else if (!error) {
        innermost = scratch;
        replace_handlers(SIG_DFL, clear_up_and_stop);
    }
    release_signals(earlier);
    return error;
}

void scratch_close(Scratch *scratch)
{
    sigset_t earlier = hold_signals();
    folder_remove(scratch->path);
    kill(scratch->janitor, SIGKILL);
    wait_for_janitor(scratch);
    innermost = scratch->outer;
    if (!innermost)
        replace_handlers(clear_up_and_stop, SIG_DFL);
    release_signals(earlier);
}
