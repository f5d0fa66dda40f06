// Finds NVRTC and nvJitLink, and calls them. Their handles and results are declared here as the
// pointers and integers that they are, since nnc builds without their headers.
#include "codegen/cuda/toolkit.h"

#include "codegen/common/backend.h"
#include "runtime/core/call.h"
#include "support/imports.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

enum { OLDEST_MAJOR = 12, LINKER_INPUT_PTX = 2 };

typedef int SizeQuery(void *handle, size_t *size);
typedef int DataQuery(void *handle, void *data);

// One result that a handle holds.
typedef struct {
    SizeQuery *size;
    DataQuery *data;
} Output;

typedef struct {
    int (*version)(int *major, int *minor);
    int (*arch_count)(int *count);
    int (*archs)(int *archs);
    int (*create)(void **program, const char *source, const char *name, int header_count,
                  const char *const *headers, const char *const *header_names);
    int (*compile)(void *program, int option_count, const char *const *options);
    int (*destroy)(void **program);
    const char *(*error_text)(int result);
    Output log, ptx, cubin;
} Nvrtc;

typedef struct {
    int (*create)(void **linker, unsigned option_count, const char **options);
    int (*add)(void *linker, int type, const void *data, size_t size, const char *name);
    int (*complete)(void *linker);
    int (*destroy)(void **linker);
    Output log, errors, cubin;
} Linker;

struct Toolkit {
    Nvrtc nvrtc;
    int major, minor;
    Linker linker;
    bool has_linker;
    Cache *cache;
    Digest identity; // of the two libraries
};

// ---- Opening. The libraries stay open, since NVRTC cannot be unloaded safely. ----

#define BIND(library, field, name) ((field) = (__typeof__(field))dlsym(library, name))

static void *open_nvrtc(const char **cause)
{
    const char *chosen = getenv("NNC_NVRTC");
    if (chosen && *chosen) {
        *cause = "NNC_NVRTC does not name a library that can be opened";
        return dlopen(chosen, RTLD_LAZY);
    }
#ifdef NNC_WITHOUT_NVRTC
    *cause = "this nnc was built with NNC_CUDA=OFF, and NNC_NVRTC is not set";
    return NULL;
#else
    static const char *const names[] = {
#ifdef NNC_NVRTC_PATH
        NNC_NVRTC_PATH,
#endif
        "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so"};
    void *library = NULL;
    for (size_t i = 0; i < COUNT_OF(names) && !library; i++)
        library = dlopen(names[i], RTLD_LAZY);
    *cause = "NVRTC was not found; install it, or set NNC_NVRTC to the path of libnvrtc.so";
    return library;
#endif
}

static bool bind_nvrtc(Nvrtc *nvrtc, void *library)
{
    return BIND(library, nvrtc->version, "nvrtcVersion") &&
           BIND(library, nvrtc->arch_count, "nvrtcGetNumSupportedArchs") &&
           BIND(library, nvrtc->archs, "nvrtcGetSupportedArchs") &&
           BIND(library, nvrtc->create, "nvrtcCreateProgram") &&
           BIND(library, nvrtc->compile, "nvrtcCompileProgram") &&
           BIND(library, nvrtc->destroy, "nvrtcDestroyProgram") &&
           BIND(library, nvrtc->error_text, "nvrtcGetErrorString") &&
           BIND(library, nvrtc->log.size, "nvrtcGetProgramLogSize") &&
           BIND(library, nvrtc->log.data, "nvrtcGetProgramLog") &&
           BIND(library, nvrtc->ptx.size, "nvrtcGetPTXSize") &&
           BIND(library, nvrtc->ptx.data, "nvrtcGetPTX") &&
           BIND(library, nvrtc->cubin.size, "nvrtcGetCUBINSize") &&
           BIND(library, nvrtc->cubin.data, "nvrtcGetCUBIN");
}

// While it parses, NVRTC puts its own handler on SIGINT and SIGTERM, whatever the program had, and
// that handler exits. It has no switch for this, so it gets a `signal` that changes nothing.
static sighandler_t leave_signal_alone(int number, sighandler_t handler)
{
    (void)number, (void)handler;
    return SIG_IGN;
}

// Returns what is wrong, or NULL.
static const char *load_nvrtc(Toolkit *toolkit)
{
    const char *cause = NULL;
    void *library = open_nvrtc(&cause);
    if (!library)
        return cause;
    if (!bind_nvrtc(&toolkit->nvrtc, library) ||
        toolkit->nvrtc.version(&toolkit->major, &toolkit->minor) != 0 ||
        toolkit->major < OLDEST_MAJOR)
        return "the library that was found is not NVRTC 12 or later";
    redirect_import(library, "signal", (void *)leave_signal_alone);
    return NULL;
}

// A library that was installed with NVRTC, or NULL.
static void *open_sibling(const Toolkit *toolkit, Arena *arena, const char *name)
{
    Dl_info found;
    const char *slash =
        dladdr((void *)toolkit->nvrtc.version, &found) ? strrchr(found.dli_fname, '/') : NULL;
    if (!slash)
        return NULL;
    return dlopen(
        arena_format(arena, "%.*s/%s", (int)(slash - found.dli_fname), found.dli_fname, name),
        RTLD_LAZY);
}

static bool bind_linker(Toolkit *toolkit, Arena *arena)
{
    void *library =
        open_sibling(toolkit, arena, arena_format(arena, "libnvJitLink.so.%d", toolkit->major));
    Linker *linker = &toolkit->linker;
    // Asking for NVRTC's own version turns down a linker that is too old for its PTX.
#define BIND_VERSIONED(field, name) \
    BIND(library, field, arena_format(arena, "__%s_%d_%d", name, toolkit->major, toolkit->minor))
    return library && BIND_VERSIONED(linker->create, "nvJitLinkCreate") &&
           BIND_VERSIONED(linker->add, "nvJitLinkAddData") &&
           BIND_VERSIONED(linker->complete, "nvJitLinkComplete") &&
           BIND_VERSIONED(linker->destroy, "nvJitLinkDestroy") &&
           BIND_VERSIONED(linker->log.size, "nvJitLinkGetInfoLogSize") &&
           BIND_VERSIONED(linker->log.data, "nvJitLinkGetInfoLog") &&
           BIND_VERSIONED(linker->errors.size, "nvJitLinkGetErrorLogSize") &&
           BIND_VERSIONED(linker->errors.data, "nvJitLinkGetErrorLog") &&
           BIND_VERSIONED(linker->cubin.size, "nvJitLinkGetLinkedCubinSize") &&
           BIND_VERSIONED(linker->cubin.data, "nvJitLinkGetLinkedCubin");
}

const char *cuda_unavailable(void)
{
    Toolkit toolkit;
    return load_nvrtc(&toolkit);
}

static void add_library(Digest *digest, void *function)
{
    Dl_info found;
    if (function && dladdr(function, &found))
        digest_add_installed(digest, found.dli_fname);
}

Toolkit *toolkit_open(Arena *arena, Cache *cache, const char **error)
{
    Toolkit *toolkit = NEW(arena, Toolkit);
    *error = load_nvrtc(toolkit);
    if (*error)
        return NULL;
    // NVRTC asks for this by its bare name, which only works if it is already open or on the path.
    open_sibling(toolkit, arena,
                 arena_format(arena, "libnvrtc-builtins.so.%d.%d", toolkit->major, toolkit->minor));
    toolkit->has_linker = bind_linker(toolkit, arena);
    toolkit->cache = cache;
    add_library(&toolkit->identity, (void *)toolkit->nvrtc.version);
    add_library(&toolkit->identity, (void *)toolkit->linker.create);
    return toolkit;
}

ArchList toolkit_archs(const Toolkit *toolkit, Arena *arena)
{
    int count = 0;
    if (toolkit->nvrtc.arch_count(&count) != 0)
        return (ArchList){0};
    ArchList archs = {NEW_ARRAY(arena, int, count), count, count};
    return toolkit->nvrtc.archs(archs.items) == 0 ? archs : (ArchList){0};
}

const char *arch_suffix(Arena *arena, int arch)
{
    return arch == NNC_SM_90A ? "90a" : arena_format(arena, "%d", arch);
}

bool toolkit_can_assemble(const Toolkit *toolkit)
{
    return toolkit->has_linker;
}

// ---- The cache. An entry holds the log and the PTX, each with its NUL, and then the cubin. ----

static Digest key_for(const Toolkit *toolkit, const char *const *options, size_t count,
                      const char *input)
{
    Digest key = toolkit->identity;
    for (size_t i = 0; i < count; i++)
        digest_add_text(&key, options[i]);
    digest_add_text(&key, input);
    return key;
}

static bool recall(const Toolkit *toolkit, Arena *arena, Digest key, Compiled *compiled)
{
    Bytes entry;
    if (!cache_get(toolkit->cache, arena, key, &entry))
        return false;
    const char *ptx = entry.data + strlen(entry.data) + 1, *cubin = ptx + strlen(ptx) + 1;
    size_t cubin_size = (size_t)(entry.data + entry.size - cubin);
    *compiled = (Compiled){ptx, cubin_size ? cubin : NULL, cubin_size, entry.data};
    return true;
}

static void remember(const Toolkit *toolkit, Arena *arena, Digest key, Compiled compiled)
{
    if (!toolkit->cache || !compiled.ptx)
        return;
    size_t log_size = strlen(compiled.log) + 1, ptx_size = strlen(compiled.ptx) + 1;
    size_t size = log_size + ptx_size + compiled.cubin_size;
    char *entry = arena_allocate(arena, size, 1);
    char *cubin = mempcpy(mempcpy(entry, compiled.log, log_size), compiled.ptx, ptx_size);
    if (compiled.cubin)
        memcpy(cubin, compiled.cubin, compiled.cubin_size);
    cache_put(toolkit->cache, key, (Bytes){entry, size});
}

// ---- Compiling ----

// Always terminated, and empty if the handle has no such output.
static char *take(Arena *arena, void *handle, Output output, size_t *size)
{
    size_t length = 0;
    if (output.size(handle, &length) != 0)
        length = 0;
    char *data = arena_allocate(arena, length + 1, 1);
    if (length && output.data(handle, data) != 0)
        length = 0;
    if (size)
        *size = length;
    return data;
}

Compiled toolkit_compile(const Toolkit *toolkit, Arena *arena, const char *source, int arch,
                         bool to_cubin)
{
    // Only an explicit fma is fused, so that a value computed again in another kernel has the same
    // bits: the gradient of a maximum finds its place by comparing the two.
    const char *options[8] = {arena_format(arena, "--gpu-architecture=%s_%s",
                                           to_cubin ? "sm" : "compute", arch_suffix(arena, arch)),
                              "--std=c++17", "--fmad=false", "--disable-warnings",
                              "--ptxas-options=-v"};
    int count = 5, version = 100 * toolkit->major + toolkit->minor;
    if (version >= 1204)
        options[count++] = "--minimal";
    if (version >= 1209) // its own cache would start the driver, and swallow the assembler's report
        options[count++] = "--no-cache";
    Digest key = key_for(toolkit, options, (size_t)count, source);
    Compiled compiled;
    if (recall(toolkit, arena, key, &compiled))
        return compiled;

    const Nvrtc *nvrtc = &toolkit->nvrtc;
    void *program = NULL;
    int result = nvrtc->create(&program, source, "model.cu", 0, NULL, NULL);
    if (result != 0)
        return (Compiled){.log = nvrtc->error_text(result)};
    result = nvrtc->compile(program, count, options);
    compiled = (Compiled){.log = take(arena, program, nvrtc->log, NULL)};
    if (result != 0) {
        compiled.log = arena_format(arena, "%s\n%s", nvrtc->error_text(result), compiled.log);
    } else {
        compiled.ptx = take(arena, program, nvrtc->ptx, NULL);
        if (to_cubin)
            compiled.cubin = take(arena, program, nvrtc->cubin, &compiled.cubin_size);
    }
    nvrtc->destroy(&program);
    remember(toolkit, arena, key, compiled);
    return compiled;
}

Compiled toolkit_assemble(const Toolkit *toolkit, Arena *arena, const char *ptx, int arch)
{
    const Linker *linker = &toolkit->linker;
    const char *options[] = {arena_format(arena, "-arch=sm_%d", arch), "-Xptxas=-v", "-no-cache"};
    Digest key = key_for(toolkit, options, COUNT_OF(options), ptx);
    Compiled compiled = {0};
    if (recall(toolkit, arena, key, &compiled))
        return compiled;

    void *handle = NULL;
    if (!toolkit->has_linker || linker->create(&handle, COUNT_OF(options), options) != 0)
        return (Compiled){.log = "nvJitLink could not be started"};
    if (linker->add(handle, LINKER_INPUT_PTX, ptx, strlen(ptx) + 1, "model.ptx") == 0 &&
        linker->complete(handle) == 0) {
        compiled.ptx = ptx;
        compiled.cubin = take(arena, handle, linker->cubin, &compiled.cubin_size);
    }
    compiled.log = take(arena, handle, compiled.cubin ? linker->log : linker->errors, NULL);
    linker->destroy(&handle);
    remember(toolkit, arena, key, compiled);
    return compiled;
}
