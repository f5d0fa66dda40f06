// Runs other programs. Each is waited for by its own id, so other children are left alone.
#include "support/process.h"

#include "support/threads.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { OUTPUT_BYTES = 4096 };

typedef struct {
    char **arguments, **environment;
    const char *folder;
    pid_t group;
    int cause;  // an errno, if it could not be run
    int status; // from waitpid
    char output[OUTPUT_BYTES];
} Job;

struct Processes {
    Arena *arena;
    Job *jobs;
    size_t count;
    atomic_size_t next, done;
    pthread_t *threads;
    size_t thread_count;
};

// These return 0 or an errno.
static int spawn(const Job *job, int output, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setpgroup(&attributes, job->group);
    posix_spawnattr_setflags(&attributes, job->group ? POSIX_SPAWN_SETPGROUP : 0);
    int cause;
    if (!(cause = posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO)) &&
        !(cause = posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO)) &&
        !(cause =
              posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0)) &&
        !(job->folder && (cause = posix_spawn_file_actions_addchdir_np(&actions, job->folder))))
        cause = posix_spawnp(child, job->arguments[0], &actions, &attributes, job->arguments,
                             job->environment);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return cause;
}

static int run_job(Job *job)
{
    // A file, unlike a pipe, need not be read while the program runs.
    int output = memfd_create("output", MFD_CLOEXEC);
    if (output < 0)
        return errno;
    pid_t child;
    int cause = spawn(job, output, &child);
    while (!cause && waitpid(child, &job->status, 0) < 0)
        cause = errno == EINTR ? 0 : errno;
    ssize_t length = pread(output, job->output, OUTPUT_BYTES - 1, 0);
    while (length > 0 && job->output[length - 1] == '\n')
        job->output[--length] = '\0';
    close(output);
    return cause;
}

// Returns false if none is left to start.
static bool run_next_job(Processes *processes)
{
    size_t number = atomic_fetch_add(&processes->next, 1);
    if (number >= processes->count)
        return false;
    Job *job = &processes->jobs[number];
    job->cause = run_job(job);
    if (job->cause || job->status)
        atomic_store(&processes->next, processes->count);
    atomic_fetch_add(&processes->done, 1);
    return true;
}

static void *run_jobs(void *processes)
{
    while (run_next_job(processes))
        continue;
    return NULL;
}

// What a program that is stopped leaves in its TMPDIR then goes with the folder.
static char **with_temporaries_in_folder(Arena *arena)
{
    LIST(char *) variables = {0};
    for (char **variable = environ; *variable; variable++)
        if (strncmp(*variable, "TMPDIR=", strlen("TMPDIR=")) != 0)
            LIST_PUSH(arena, variables, *variable);
    LIST_PUSH(arena, variables, arena_string(arena, "TMPDIR=."));
    LIST_PUSH(arena, variables, NULL);
    return variables.items;
}

static Job *prepare_job(Arena *arena, Command command, Job *job)
{
    job->folder = command.folder;
    job->group = command.group;
    job->environment = command.folder ? with_temporaries_in_folder(arena) : environ;
    job->arguments = NEW_ARRAY(arena, char *, command.arguments.count + 1);
    FOR_EACH (argument, command.arguments)
        job->arguments[argument_index] = (char *)argument;
    // A relative path to the program means the same whichever folder it runs in.
    const char *program = command.arguments.items[0];
    char *folder = program[0] != '/' && strchr(program, '/') ? getcwd(NULL, 0) : NULL;
    if (folder)
        job->arguments[0] = arena_format(arena, "%s/%s", folder, program);
    free(folder);
    return job;
}

static const char *job_failure(Arena *arena, const Job *job)
{
    const char *program = job->arguments[0], *separator = *job->output ? ":\n" : "";
    if (job->cause)
        return arena_format(arena, "cannot run '%s': %s", program, strerror(job->cause));
    if (WIFSIGNALED(job->status))
        return arena_format(arena, "'%s' was ended by signal %d%s%s", program,
                            WTERMSIG(job->status), separator, job->output);
    if (job->status)
        return arena_format(arena, "'%s' failed with status %d%s%s", program,
                            WEXITSTATUS(job->status), separator, job->output);
    return NULL;
}

static void join_threads(void *argument)
{
    Processes *processes = argument;
    atomic_store(&processes->next, processes->count);
    for (size_t i = 0; i < processes->thread_count; i++)
        pthread_join(processes->threads[i], NULL);
}

Processes *processes_start(Arena *arena, CommandList commands)
{
    Processes *processes = NEW(arena, Processes);
    processes->arena = arena;
    processes->count = commands.count;
    processes->jobs = NEW_ARRAY(arena, Job, commands.count);
    processes->threads = NEW_ARRAY(arena, pthread_t, commands.count);
    FOR_EACH (command, commands)
        prepare_job(arena, command, &processes->jobs[command_index]);

    rescue_add(join_threads, processes);
    size_t cores = usable_cores();
    while (processes->thread_count + 1 < cores && processes->thread_count < commands.count &&
           !pthread_create(&processes->threads[processes->thread_count], NULL, run_jobs, processes))
        processes->thread_count++;
    return processes;
}

void processes_join_in(Processes *processes, Watcher watcher, const char *step)
{
    do
        watcher_tell(watcher, step, atomic_load(&processes->done), processes->count);
    while (run_next_job(processes));
}

const char *processes_finish(Processes *processes)
{
    run_jobs(processes);
    rescue_forget(processes);
    join_threads(processes);
    const char *error = NULL;
    for (size_t i = 0; i < processes->count && !error; i++)
        error = job_failure(processes->arena, &processes->jobs[i]);
    return error;
}

const char *process_run(Arena *arena, Command command)
{
    Job *job = prepare_job(arena, command, NEW(arena, Job));
    job->cause = run_job(job);
    return job_failure(arena, job);
}

const char *program_path(Arena *arena, const char *name)
{
    const char *search = getenv("PATH");
    char *folders = arena_string(arena, search ? search : "/bin:/usr/bin");
    while (folders && !strchr(name, '/')) {
        const char *folder = strsep(&folders, ":");
        const char *path = arena_format(arena, "%s/%s", *folder ? folder : ".", name);
        if (access(path, X_OK) == 0)
            return path;
    }
    return name;
}

StringList split_words(Arena *arena, const char *text)
{
    static const char blanks[] = " \t\n";
    StringList words = {0};
    for (size_t length; *(text += strspn(text, blanks)); text += length) {
        length = strcspn(text, blanks);
        LIST_PUSH(arena, words, arena_substring(arena, text, length));
    }
    return words;
}

StringList environment_words(Arena *arena, const char *name, const char *fallback)
{
    const char *text = getenv(name);
    StringList words = split_words(arena, text ? text : "");
    return words.count > 0 ? words : split_words(arena, fallback);
}
