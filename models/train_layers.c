// Asks for the number of layers and their sizes, has libnnc compile that net, trains it in float64
// on the sine of the sum of its inputs, and prints the weights.
//
//     cc -I PREFIX/include/nnc-compiler models/train_layers.c -L PREFIX/lib -lnnc -lm -o
//     train_layers
//     ./train_layers
#include <libnnc.h>

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { INPUTS = 2, SAMPLES = 64, STEPS = 500, STEPS_PER_REPORT = 100 };
enum { MOST_LAYERS = 100, MOST_UNITS = 4096 };

static void stop(const char *reason)
{
    fprintf(stderr, "train_layers: %s\n", reason);
    exit(1);
}

static int ask(const char *question, int most)
{
    char line[64], *end;
    for (;;) {
        printf("%s (1 to %d): ", question, most);
        fflush(stdout);
        if (!fgets(line, sizeof line, stdin))
            stop("the answer is missing");
        long answer = strtol(line, &end, 10);
        if (answer >= 1 && answer <= most && (*end == '\n' || !*end))
            return (int)answer;
    }
}

// The caller frees the text.
static char *ask_for_model(void)
{
    char *text, question[64];
    size_t length;
    FILE *source = open_memstream(&text, &length);
    if (!source)
        stop("out of memory");
    fputs("const inputs = 1\n"
          "input  x: ff(inputs)\n"
          "target t: ff(1)\n"
          "layer0 = x\n",
          source);
    int layers = ask("Hidden layers", MOST_LAYERS);
    for (int layer = 1; layer <= layers; layer++) {
        snprintf(question, sizeof question, "Units in layer %d", layer);
        fprintf(source, "layer%d = layer%d -> dense(%d) -> tanh\n", layer, layer - 1,
                ask(question, MOST_UNITS));
    }
    fprintf(source, "output y = layer%d -> dense(1)\n", layers);
    fputs("train mse(y, t) with adam(lr = 0.02)\n", source);
    if (fclose(source) != 0)
        stop("out of memory");
    return text;
}

static nnc_model compile(const char *text)
{
    char inputs[16];
    snprintf(inputs, sizeof inputs, "%d", INPUTS);
    nnc_source source = {.text = text,
                         .constants = (nnc_setting[]){{"inputs", inputs}, {0}},
                         .options = (nnc_setting[]){{"--precision", "f64"}, {0}}};
    nnc_context *context = nnc_context_create();
    nnc_model model;
    nnc_status status = nnc_load(context, &source, NULL, &model);
    fputs(nnc_messages_text(context), stderr);
    nnc_context_destroy(context);
    if (status != NNC_OK)
        exit(1);
    return model;
}

static void check(nnc_model model, nnc_status status)
{
    if (status != NNC_OK)
        stop(model.library->error());
}

static void train(nnc_model model)
{
    double x[SAMPLES][INPUTS], t[SAMPLES];
    for (int sample = 0; sample < SAMPLES; sample++) {
        double sum = 0;
        for (int i = 0; i < INPUTS; i++)
            sum += x[sample][i] = 2.0 * rand() / RAND_MAX - 1;
        t[sample] = sin(sum);
    }
    // Both in the order of declaration. A training step does not write y.
    int64_t sizes[] = {SAMPLES};
    void *tensors[] = {x, t, NULL};
    for (int step = 0; step <= STEPS; step++) {
        // Without a place for the loss, nothing is read back from a GPU.
        double loss, *wanted = step % STEPS_PER_REPORT == 0 ? &loss : NULL;
        check(model,
              model.library->call(model.instance, NNC_ENTRY_TRAIN_STEP, sizes, tensors, wanted));
        if (wanted)
            printf("step %3d: loss %.3e\n", step, loss);
    }
}

static void print_weights(nnc_model model, const nnc_variable *variable)
{
    double *weights = malloc(variable->bytes);
    if (!weights)
        stop("out of memory");
    check(model, model.library->get(model.instance, variable->name, weights, variable->bytes));
    size_t columns = (size_t)variable->extents[variable->rank - 1];
    printf("%s\n", variable->name);
    for (size_t i = 0; i < variable->bytes / sizeof *weights; i++)
        printf(" %21.16f%s", weights[i], (i + 1) % columns == 0 ? "\n" : "");
    free(weights);
}

int main(void)
{
    char *text = ask_for_model();
    printf("\n%s\n", text);
    nnc_model model = compile(text);
    free(text);
    train(model);
    for (int i = 0; i < model.library->variable_count; i++)
        if (model.library->variables[i].role == NNC_ROLE_PARAMETER)
            print_weights(model, &model.library->variables[i]);
    nnc_unload(&model);
    return 0;
}
