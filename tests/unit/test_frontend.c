// Diagnostics, and the promise that whatever passes the checker lowers to valid IR.
#include "frontend/frontend.h"
#include "ir/text/text.h"
#include "tests/unit/suite.h"

#include <string.h>

static const char *written(const Diagnostics *diagnostics, bool colour)
{
    Writer writer = {.arena = diagnostics->arena};
    diagnostics_write(diagnostics, &writer, colour);
    return writer_text(&writer);
}

START_TEST(carets_count_characters)
{
    Diagnostics diagnostics = {.arena = arena_create()};
    const char *text = "first\r\n\xc3\xa9\tword rest\r\n";
    Source source = {"m.nn", text, strlen(text)};
    for (int i = 0; i < 2; i++) {
        report_error(&diagnostics, (Span){&source, 10, 14}, "bad %s", "word");
        report_help(&diagnostics, "fix it");
    }
    ck_assert_str_eq(written(&diagnostics, false), "m.nn:2:3: error: bad word\n"
                                                   "    2 | \xc3\xa9 word rest\n"
                                                   "      |   ^~~~\n"
                                                   "      = help: fix it\n");
    ck_assert_ptr_nonnull(strstr(written(&diagnostics, true), "\033[1;31merror:"));
    arena_destroy(diagnostics.arena);
}
END_TEST

START_TEST(suggestions_are_close)
{
    const char *words[] = {"dense", "kernel", "x"};
    StringList candidates = {words, COUNT_OF(words), COUNT_OF(words)};
    ck_assert_str_eq(closest_word("desne", candidates), "dense");
    ck_assert_str_eq(closest_word("kernel_size", candidates), "kernel");
    ck_assert_ptr_null(closest_word("y", candidates));
    ck_assert_ptr_null(closest_word("softmax", candidates));
}
END_TEST

static const char preamble[] = "input f: ff(4)\ninput r: rnn(4)\ninput q: rnn(4, time = 6)\n"
                               "input c: cnn(4, 4, 6)\ninput d: cnn(1)\n"
                               "input k: rnn(1, dtype = i32)\ninput n: ff(1, dtype = i32)\n"
                               "param v: [4] = 1\nparam w: [4, 4] = he\nparam s: [] = 2\n"
                               "m = mask(r, n)\n"
                               "def cell(x, first) {\nstate h: ff(4) = first\n"
                               "h' = tanh(x + linear(h, w))\nreturn h'\n}\n";

static const char *const values[] = {"f", "r", "q", "c", "d", "k", "n",
                                     "v", "w", "s", "m", "m", "2", "[1, 2, 3, 4]"};

static const char *const stages[] = {
    "dense(4)",
    "linear(w)",
    "conv1d(4, 2, 2, same)",
    "conv1d(4, 3, padding = causal, groups = 2)",
    "conv2d(4, 2)",
    "conv2d_transpose(4, 2, 2)",
    "maxpool1d(2)",
    "avgpool1d(3, 2, 1)",
    "avgpool2d(2, 1, same)",
    "upsample(2)",
    "embedding(5, 4)",
    "batchnorm",
    "layernorm",
    "dropout(0.5)",
    "gelu",
    "log",
    "softmax",
    "sigmoid",
    "softmax(time)",
    "sum",
    "mean(time)",
    "max(batch)",
    "min(features)",
    "mean([batch, features])",
    "global_avgpool",
    "global_maxpool",
    "size(time)",
    "slice(0, 1)",
    "flatten",
    "reshape(rnn(2))",
    "reshape(cnn(1, 2))",
    "rnn_to_ff",
    "ff_to_rnn",
    "repeat_over_time(m)",
    "repeat_over_pixels",
    "last_step",
    "reverse",
    "mask(n)",
    "gru(4)",
    "lstm(2, true)",
    "attention(2, window = 2)",
    "sinusoidal_positions",
    "learned_positions(9)",
    "each_step(dense(4) -> batchnorm)",
    "each_step(reshape(rnn(2)) -> global_maxpool)",
    "standardize",
};

static const char *const merges[] = {"add", "concat",        "maximum",
                                     "mse", "cross_entropy", "binary_cross_entropy"};

static size_t draw(uint64_t *seed, size_t count)
{
    *seed = *seed * 6364136223846793005U + 1442695040888963407U;
    return (size_t)(*seed >> 33) % count;
}

static void write_expression(Writer *text, uint64_t *seed, int depth)
{
    size_t form = depth > 0 ? draw(seed, 10) : 0;
    if (form == 0) {
        writer_append(text, values[draw(seed, COUNT_OF(values))]);
        return;
    }
    writer_print(text, "%s(", form < 4 ? merges[draw(seed, COUNT_OF(merges))] : "");
    write_expression(text, seed, depth - 1);
    if (form < 5) {
        writer_append(text, form < 4 ? ", " : " -> scan(cell(");
        write_expression(text, seed, depth - 1);
        writer_append(text, form < 4 ? "" : "))");
    } else {
        writer_print(text, " -> %s", stages[draw(seed, COUNT_OF(stages))]);
    }
    writer_append(text, ")");
}

// Returns whether the model was accepted.
static bool check_and_lower(Arena *arena, const char *text)
{
    Source source = {"m.nn", text, strlen(text)};
    Diagnostics diagnostics = {.arena = arena};
    Graph *graph = frontend_check(arena, &source, &(FrontendOptions){0}, &diagnostics);
    if (!graph) {
        ck_assert_msg(strstr(written(&diagnostics, false), "error: "), "no message for:\n%s", text);
        return false;
    }
    graph_print(&(Writer){.arena = arena}, graph);
    const char *problem = module_problem(graph_lower(graph));
    ck_assert_msg(!problem, "%s in:\n%s", problem, text);
    return true;
}

START_TEST(random_models_are_refused_or_lowered)
{
    enum { MODELS = 3000 };
    int accepted = 0;
    uint64_t seed = 1;
    for (int i = 0; i < MODELS; i++) {
        Writer text = {.arena = arena_create()};
        writer_print(&text, "%soutput y = ", preamble);
        write_expression(&text, &seed, 1 + i % 3);
        writer_append(&text, "\ntrain mean(y * s) with sgd(1)");
        accepted += check_and_lower(text.arena, writer_text(&text));
        arena_destroy(text.arena);
    }
    ck_assert_int_gt(accepted, MODELS / 5);
    ck_assert_int_lt(accepted, MODELS);
}
END_TEST

START_TEST(damaged_models_are_refused_or_lowered)
{
    static const char damage[] = "(){}[]=,:'\"#\n-x1 \xff";
    uint64_t seed = 1;
    for (int i = 0; i < 2000; i++) {
        Arena *arena = arena_create();
        char *text = arena_format(arena, "%soutput y = m -> scan(cell(f))", preamble);
        for (int hit = 0; hit <= i % 3; hit++) {
            size_t place = draw(&seed, strlen(text));
            text[place] = damage[draw(&seed, sizeof damage - 1)];
        }
        check_and_lower(arena, text);
        arena_destroy(arena);
    }
}
END_TEST

void add_tests(TCase *tests)
{
    tcase_add_test(tests, carets_count_characters);
    tcase_add_test(tests, suggestions_are_close);
    tcase_add_test(tests, random_models_are_refused_or_lowered);
    tcase_add_test(tests, damaged_models_are_refused_or_lowered);
}
