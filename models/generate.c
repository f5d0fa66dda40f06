// Continues a prompt with the likeliest token, again and again.
//
//     nnc models/gpt2.nn -o gpt2.so
//     cc -I. models/generate.c ./gpt2.so -o generate
//     ./generate model.safetensors 20 464 3139 286 4881 318
//
// It takes the weights, how many tokens to add and the prompt's tokens, and prints the new ones.
// For models/llama.nn, compile it with -DLLAMA.
#ifdef LLAMA
#include "llama.h"
#define MODEL(name) llama_##name
#else
#include "gpt2.h"
#define MODEL(name) gpt2_##name
#endif

#include <stdio.h>
#include <stdlib.h>

static int32_t likeliest(const float *logits, int64_t vocabulary)
{
    int32_t best = 0;
    for (int32_t token = 1; token < vocabulary; token++)
        if (logits[token] > logits[best])
            best = token;
    return best;
}

// The prompt is the stream's first chunk, and each new token is one more.
static nnc_status generate(MODEL(model) * model, int32_t *tokens, int64_t length, int count,
                           float *logits, int64_t vocabulary)
{
    nnc_status status = MODEL(reset)(model, 1, length);
    for (int i = 0; status == NNC_OK && i < count; i++, length = 1) {
        status = MODEL(stream)(model, 1, length, tokens, logits);
        if (status == NNC_OK) {
            tokens[0] = likeliest(logits + (length - 1) * vocabulary, vocabulary);
            printf("%d%c", (int)tokens[0], i + 1 < count ? ' ' : '\n');
            fflush(stdout);
        }
    }
    return status;
}

int main(int argc, char **argv)
{
    if (argc < 4) {
        fprintf(stderr, "usage: %s WEIGHTS COUNT TOKEN...\n", argv[0]);
        return 2;
    }
    int64_t length = argc - 3, extents[NNC_MAX_RANK];
    int rank;
    MODEL(shape)(1, 1, "logits", extents, &rank);
    int64_t vocabulary = extents[rank - 1];
    int32_t *tokens = malloc(length * sizeof *tokens);
    float *logits = malloc(length * vocabulary * sizeof *logits);
    for (int64_t i = 0; tokens && i < length; i++)
        tokens[i] = atoi(argv[3 + i]);

    MODEL(model) *model = NULL;
    int failed = !tokens || !logits || MODEL(create)(&model, NULL) || MODEL(load)(model, argv[1]) ||
                 generate(model, tokens, length, atoi(argv[2]), logits, vocabulary);
    if (failed)
        fprintf(stderr, "%s\n", tokens && logits ? MODEL(error)() : "out of memory");
    MODEL(destroy)(model);
    free(tokens);
    free(logits);
    return failed;
}
