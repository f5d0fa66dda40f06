// Temporary folders, each with a process that clears up if this one dies.
//
// A signal handler could not remove a folder safely, and would never hear of SIGKILL or a crash.
#include "support/scratch.h"

#include "support/file.h"
#include "support/hold_signals.h"

#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// ---- The janitor ----

// It waits for its input to close, and stops its process group. A program may add a file in the
// moment before it stops, hence the repeats. This is a shell rather than a fork, which would copy
// all of a program that uses libnnc, and run its libraries' handlers.
// It says nothing, but keeps standard error open, so that a reader of that waits for it too.
static const char janitor_script[] =
    "trap '' HUP INT QUIT TERM; command exec 3>&2; exec >/dev/null 2>&1\n"
    "read line; kill -s TERM 0\n"
    "while [ -e \"$1\" ] && [ $((tries += 1)) -le 100 ]; do\n"
    "    command -p sleep 0.01; command -p rm -rf -- \"$1\"\n"
    "done\n"
    "kill -s KILL 0";

// Returns 0 or an errno.
static int spawn_janitor(Scratch *scratch, int input)
{
    const char *arguments[] = {"sh", "-c", janitor_script, "nnc-janitor", scratch->path, NULL};
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP); // a group of its own
    int cause = posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    if (!cause)
        cause = posix_spawn(&scratch->janitor, "/bin/sh", &actions, &attributes,
                            (char *const *)arguments, (char *[]){NULL});
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static int start_janitor(Scratch *scratch)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return errno;
    scratch->lifeline = ends[1];
    int cause = spawn_janitor(scratch, ends[0]);
    close(ends[0]);
    if (cause)
        close(ends[1]);
    return cause;
}

static void wait_for_janitor(const Scratch *scratch)
{
    close(scratch->lifeline);
    while (waitpid(scratch->janitor, NULL, 0) < 0 && errno == EINTR)
        continue;
}

// ---- Signals, in a process that has asked to wait ----

static const int stopping_signals[] = {SIGINT, SIGTERM, SIGHUP, SIGQUIT};

// A signal handler has nowhere else to look.
static bool waits_at_signals;
static const Scratch *volatile innermost;

void scratch_wait_at_signals(void)
{
    waits_at_signals = true;
}

static void clear_up_and_stop(int number)
{
    for (const Scratch *scratch = innermost; scratch; scratch = scratch->outer)
        wait_for_janitor(scratch);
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

static void set_innermost(const Scratch *scratch)
{
    if (!waits_at_signals)
        return;
    innermost = scratch;
    if (scratch)
        replace_handlers(SIG_DFL, clear_up_and_stop);
    else
        replace_handlers(clear_up_and_stop, SIG_DFL);
}

// ---- Opening and closing ----

// Programs may still be at work, so the janitor does it.
static void abandon_scratch(void *resource)
{
    const Scratch *scratch = resource;
    sigset_t earlier = hold_signals();
    wait_for_janitor(scratch);
    set_innermost(scratch->outer);
    release_signals(earlier);
}

const char *scratch_open(Arena *arena, Scratch *scratch)
{
    *scratch = (Scratch){.outer = innermost};
    sigset_t earlier = hold_signals();
    const char *error = folder_create_temporary(arena, &scratch->path);
    int cause = error ? 0 : start_janitor(scratch);
    if (cause) {
        rmdir(scratch->path);
        error = arena_format(arena, "cannot run '/bin/sh': %s", strerror(cause));
    } else if (!error) {
        set_innermost(scratch);
        rescue_add(abandon_scratch, scratch);
    }
    release_signals(earlier);
    return error;
}

void scratch_close(Scratch *scratch)
{
    rescue_forget(scratch);
    sigset_t earlier = hold_signals();
    folder_remove(scratch->path);
    // Removing takes memory, which the janitor may have where this process has none.
    if (!file_exists(scratch->path))
        kill(scratch->janitor, SIGKILL);
    wait_for_janitor(scratch);
    set_innermost(scratch->outer);
    release_signals(earlier);
}
