// Running other programs.
#include "support/file.h"
#include "support/process.h"
#include "tests/unit/suite.h"

#include <stdlib.h>

// `last` is one more argument, or NULL.
static Command command_of(Arena *arena, const char *words, const char *last, const char *folder)
{
    Command command = {split_words(arena, words), .folder = folder};
    if (last)
        LIST_PUSH(arena, command.arguments, last);
    return command;
}

START_TEST(arguments_arrive_as_they_are_in_the_folder_given)
{
    Arena *arena = arena_create();
    const char *folder, *names[] = {"a b", "$HOME", "c;d", "*", "'é\""};
    ck_assert_ptr_null(folder_create_temporary(arena, &folder));
    CommandList commands = {0};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        LIST_PUSH(arena, commands, command_of(arena, "touch", names[i], folder));
    ck_assert_ptr_null(processes_finish(processes_start(arena, commands)));
    for (size_t i = 0; i < COUNT_OF(names); i++)
        ck_assert(file_exists(arena_format(arena, "%s/%s", folder, names[i])));
    folder_remove(folder);
    arena_destroy(arena);
}
END_TEST

START_TEST(failures_are_explained)
{
    Arena *arena = arena_create();
    CommandList commands = {0};
    LIST_PUSH(arena, commands, command_of(arena, "true", NULL, NULL));
    LIST_PUSH(arena, commands,
              command_of(arena, "sh -c", "echo out; echo error >&2; exit 3", NULL));
    ck_assert_str_eq(processes_finish(processes_start(arena, commands)),
                     "'sh' failed with status 3:\nout\nerror");
    ck_assert_str_eq(process_run(arena, command_of(arena, "sh -c", "kill -9 $$", NULL)),
                     "'sh' was ended by signal 9");
    ck_assert_str_eq(process_run(arena, command_of(arena, "/no/such/program", NULL, NULL)),
                     "cannot run '/no/such/program': No such file or directory");
    arena_destroy(arena);
}
END_TEST

START_TEST(a_blank_variable_gives_the_fallback)
{
    Arena *arena = arena_create();
    setenv("NNC_TEST_WORDS", " \t", 1);
    ck_assert_str_eq(environment_words(arena, "NNC_TEST_WORDS", "cc").items[0], "cc");
    setenv("NNC_TEST_WORDS", " ccache  clang ", 1);
    StringList words = environment_words(arena, "NNC_TEST_WORDS", "cc");
    ck_assert_uint_eq(words.count, 2);
    ck_assert_str_eq(words.items[1], "clang");
    arena_destroy(arena);
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, arguments_arrive_as_they_are_in_the_folder_given);
    tcase_add_test(tests, failures_are_explained);
    tcase_add_test(tests, a_blank_variable_gives_the_fallback);
}
