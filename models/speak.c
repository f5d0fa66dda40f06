// Speaks phonemes into a WAV file, with a Piper voice such as en_US-ljspeech-medium from
// rhasspy/piper-voices. Save that as voice.onnx; its .json file has the phonemes' numbers.
//
//     nnc voice.onnx -o voice.so
//     cc -I. models/speak.c ./voice.so -o speak
//     ./speak hello.wav 20 59 24 120 27 100 3 35 120 62 122 24 17 10
//
// The model decides how long it speaks, so the call finds the length of its output.
#include "voice.h"

#include <stdio.h>
#include <stdlib.h>

enum { SAMPLE_RATE = 22050, PAUSE = 0, BEGIN = 1, END = 2 }; // all from the .json file

// Room for ten seconds is usually enough. If it is not, the call says how much is.
static float *speak(voice_model *model, const int64_t *phonemes, int64_t count, int64_t *length)
{
    const float scales[] = {0.667f, 1, 0.333f}; // noise, slowness, and noise in the durations
    *length = 10 * SAMPLE_RATE;
    for (;;) {
        int64_t capacity = *length;
        float *samples = malloc(capacity * sizeof *samples);
        if (samples &&
            voice_run(model, 1, count, length, phonemes, &count, scales, samples) == NNC_OK)
            return samples;
        if (*length <= capacity)
            fprintf(stderr, "%s\n", samples ? voice_error() : "out of memory");
        free(samples);
        if (*length <= capacity)
            return NULL;
    }
}

static void put(FILE *file, uint32_t value, int bytes)
{
    for (int i = 0; i < bytes; i++)
        fputc((int)(value >> 8 * i & 0xff), file);
}

// One channel of 16 bits. The model's last layer keeps the samples within ±1.
static bool write_wave(const char *path, const float *samples, int64_t length)
{
    FILE *file = fopen(path, "wb");
    if (!file)
        return false;
    uint32_t bytes = 2 * (uint32_t)length;
    fputs("RIFF", file);
    put(file, 36 + bytes, 4);
    fputs("WAVEfmt ", file);
    put(file, 16, 4); // the bytes of the fields up to "data"
    put(file, 1, 2);  // PCM
    put(file, 1, 2);  // channels
    put(file, SAMPLE_RATE, 4);
    put(file, 2 * SAMPLE_RATE, 4); // bytes in a second
    put(file, 2, 2);               // bytes in a sample
    put(file, 16, 2);              // bits in a sample
    fputs("data", file);
    put(file, bytes, 4);
    for (int64_t i = 0; i < length; i++)
        put(file, (uint16_t)(int16_t)(samples[i] * INT16_MAX), 2);
    bool failed = ferror(file);
    return fclose(file) == 0 && !failed;
}

int main(int argc, char **argv)
{
    if (argc < 3) {
        fprintf(stderr, "usage: %s FILE.wav PHONEME...\n", argv[0]);
        return 2;
    }
    int64_t phonemes[2 * argc], count = 0, length;
    for (int i = 1; i < argc; i++) {
        phonemes[count++] = i == 1 ? BEGIN : atoi(argv[i]);
        phonemes[count++] = PAUSE;
    }
    phonemes[count++] = END;

    voice_model *model;
    if (voice_create(&model, NULL) != NNC_OK) {
        fprintf(stderr, "%s\n", voice_error());
        return 1;
    }
    float *samples = speak(model, phonemes, count, &length);
    bool written = samples && write_wave(argv[1], samples, length);
    if (samples && !written)
        perror(argv[1]);
    free(samples);
    voice_destroy(model);
    return !written;
}
