// Reads the weights and constants that came in a file beside the library.
#include "runtime/weights/beside.h"

#include "runtime/core/instance.h"
#include "runtime/weights/stored.h"

#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

// ---- Finding the file ----

enum { OPEN_FLAGS = O_RDONLY | O_CLOEXEC | O_NONBLOCK };

// Finds the library or program that holds the record, and leaves its path there.
static int find_holder(struct dl_phdr_info *object, size_t size, void *record)
{
    (void)size;
    nnc_data_file *file = record;
    for (int i = 0; i < object->dlpi_phnum; i++) {
        const ElfW(Phdr) *segment = &object->dlpi_phdr[i];
        if (segment->p_type == PT_LOAD &&
            (uintptr_t)file - object->dlpi_addr - segment->p_vaddr < segment->p_memsz)
            return realpath(*object->dlpi_name ? object->dlpi_name : "/proc/self/exe", file->path)
                       ? 1
                       : -1;
    }
    return 0;
}

void nnc_find_data_file(nnc_data_file *file)
{
    char *slash = dl_iterate_phdr(find_holder, file) == 1 ? strrchr(file->path, '/') : NULL;
    char *name = slash ? slash + 1 : file->path;
    snprintf(name, file->path + sizeof file->path - name, "%s", file->name);
    file->descriptor = open(file->path, OPEN_FLAGS);
}

void nnc_close_data_file(nnc_data_file *file)
{
    if (file->descriptor >= 0)
        close(file->descriptor);
    file->descriptor = -1;
}

// ---- Checking it ----

static nnc_status refuse_file(const nnc_instance *instance, const char *problem)
{
    return NNC_FAIL(NNC_ERROR_FILE,
                    "cannot read the weights of %s from '%s': %s; put back the file that was "
                    "written with the library, or compile the model again",
                    instance->descriptor->name, instance->model->data.file->path, problem);
}

// Returns what is wrong with the file, or NULL.
static const char *file_problem(const nnc_data *data, int descriptor)
{
    struct stat status;
    nnc_data_header header;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        return strerror(errno);
    int cause = nnc_read_at(descriptor, 0, &header, sizeof header);
    if (cause)
        return cause == ENODATA ? "it is cut short" : strerror(cause);
    if (header.identity != data->identity ||
        memcmp(header.magic, NNC_DATA_MAGIC, sizeof header.magic) != 0)
        return "it holds other weights";
    if ((size_t)status.st_size < sizeof header + data->size)
        return "it is cut short";
    return (size_t)status.st_size > sizeof header + data->size ? "it has changed" : NULL;
}

static nnc_status open_file(nnc_instance *instance)
{
    const nnc_data *data = &instance->model->data;
    bool is_open = !file_problem(data, data->file->descriptor);
    instance->data_file = is_open ? fcntl(data->file->descriptor, F_DUPFD_CLOEXEC, 0)
                                  : open(data->file->path, OPEN_FLAGS);
    const char *problem = file_problem(data, instance->data_file);
    return problem ? refuse_file(instance, problem) : NNC_OK;
}

// ---- Reading ----

typedef struct {
    const nnc_instance *instance;
    size_t start;
} Reading;

static nnc_status fetch(void *context, size_t offset, void *to, size_t bytes)
{
    const Reading *reading = context;
    int cause = nnc_read_at(reading->instance->data_file, reading->start + offset, to, bytes);
    if (!cause)
        return NNC_OK;
    return refuse_file(reading->instance, cause == ENODATA ? "it is cut short" : strerror(cause));
}

static nnc_status read_from_file(const nnc_instance *instance, nnc_piece piece)
{
    const nnc_data *data = &instance->model->data;
    const nnc_initial *initial = &instance->model->initials[piece.variable];
    Reading reading = {instance, sizeof(nnc_data_header) + initial->offset};
    NNC_TRY(nnc_read_stored((nnc_fetcher){fetch, &reading}, nnc_grouping_of(data, piece.variable),
                            instance->descriptor->variables[piece.variable].bytes, piece));
    uint64_t expected = data->digests[initial->first_piece + piece.offset / NNC_PIECE_BYTES];
    return nnc_digest(0, piece.data, piece.bytes) == expected
               ? NNC_OK
               : refuse_file(instance, "it has changed");
}

const nnc_data_calls nnc_beside_code = {open_file, read_from_file};
