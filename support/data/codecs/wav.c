// WAV, through libsndfile.
#include "support/data/codecs/formats.h"

#include <endian.h>
#include <math.h>
#include <sndfile.h>
#include <stdlib.h>
#include <string.h>

// ---- A file in memory ----

typedef struct {
    uint8_t *data;
    sf_count_t size, capacity, place;
} MemoryFile;

static sf_count_t size_of(void *file)
{
    return ((MemoryFile *)file)->size;
}

static sf_count_t place_in(void *file)
{
    return ((MemoryFile *)file)->place;
}

static sf_count_t seek(sf_count_t offset, int whence, void *data)
{
    MemoryFile *file = data;
    sf_count_t from = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? file->place : file->size, to;
    return __builtin_add_overflow(from, offset, &to) || to < 0 ? -1 : (file->place = to);
}

static sf_count_t take(void *to, sf_count_t count, void *data)
{
    MemoryFile *file = data;
    if (file->place >= file->size)
        return 0;
    count = count < file->size - file->place ? count : file->size - file->place;
    memcpy(to, file->data + file->place, (size_t)count);
    file->place += count;
    return count;
}

static sf_count_t put(const void *from, sf_count_t count, void *data)
{
    MemoryFile *file = data;
    if (count > file->capacity - file->place)
        return 0;
    memcpy(file->data + file->place, from, (size_t)count);
    file->place += count;
    file->size = file->place > file->size ? file->place : file->size;
    return count;
}

static SNDFILE *open_in_memory(MemoryFile *file, int mode, SF_INFO *info)
{
    return sf_open_virtual(&(SF_VIRTUAL_IO){size_of, seek, take, put, place_in}, mode, info, file);
}

// ---- Sounds ----

// libsndfile would give what is left, without a word. A program that writes to a pipe cannot know
// the size, and puts one near 2 or 4 GB. Some others count the first 8 bytes too.
static bool is_cut_short(Encoded file)
{
    uint32_t promised = 0;
    if (starts_with(file, "RIFF") && file.size >= 8)
        memcpy(&promised, file.data + 4, sizeof promised);
    return le32toh(promised) > file.size && le32toh(promised) < 0x7fff0000;
}

static bool read_frames(SNDFILE *file, Sound *sound, CodecError *error)
{
    if (sound->length == 0)
        return codec_fail(error, "the sound is empty");
    if (sound->length > MOST_SOUND_VALUES / sound->channels)
        return codec_fail(error, "the sound is too long: it has over %d million values",
                          MOST_SOUND_VALUES / 1000000);
    size_t count = (size_t)(sound->length * sound->channels);
    if (!(sound->values = malloc(count * sizeof *sound->values)))
        return codec_fail(error, "there is no memory for the sound");
    if (sf_readf_float(file, sound->values, sound->length) != sound->length)
        return codec_fail(error, "the sound is damaged (%s)", sf_strerror(file));
    for (size_t i = 0; i < count; i++)
        if (!isfinite(sound->values[i]))
            return codec_fail(error, "the sound holds NaN or infinity");
    return true;
}

bool decode_wav(Encoded file, Sound *sound, CodecError *error)
{
    *sound = (Sound){0};
    if (!starts_with(file, "RIFF") && !starts_with(file, "RIFX") && !starts_with(file, "RF64"))
        return codec_fail(error, file.size ? "it is not a WAV sound" : "it is empty");
    if (is_cut_short(file))
        return codec_fail(error, "the sound is damaged (the file is cut short)");
    SF_INFO info = {0};
    MemoryFile memory = {file.data, .size = (sf_count_t)file.size};
    SNDFILE *opened = open_in_memory(&memory, SFM_READ, &info);
    if (!opened) // libsndfile keeps the cause in one place for all threads
        return codec_fail(error, "the sound is damaged, or in an unknown encoding");
    *sound = (Sound){info.frames, info.channels, info.samplerate, NULL};
    bool decoded = read_frames(opened, sound, error);
    sf_close(opened);
    return decoded;
}

// In 16 bits, which every program plays.
bool encode_wav(const Sound *sound, Encoded *file, CodecError *error)
{
    enum { MOST_HEADER_BYTES = 256 };
    MemoryFile memory = {.capacity = MOST_HEADER_BYTES + 2 * sound->length * sound->channels};
    if (!(file->data = memory.data = malloc((size_t)memory.capacity)))
        return codec_fail(error, "there is no memory for the sound");
    SF_INFO info = {.samplerate = sound->rate,
                    .channels = sound->channels,
                    .format = SF_FORMAT_WAV | SF_FORMAT_PCM_16};
    SNDFILE *opened = open_in_memory(&memory, SFM_WRITE, &info);
    if (!opened)
        return codec_fail(error, "%s", sf_strerror(NULL));
    sf_command(opened, SFC_SET_CLIPPING, NULL, SF_TRUE);
    bool encoded = sf_writef_float(opened, sound->values, sound->length) == sound->length ||
                   codec_fail(error, "%s", sf_strerror(opened));
    sf_close(opened);
    file->size = (size_t)memory.size;
    return encoded;
}
