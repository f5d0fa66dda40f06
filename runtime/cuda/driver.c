// Finds the CUDA driver at run time, and puts its failures into words.
#include "runtime/cuda/driver.h"

#include "runtime/core/error.h"

#include <dlfcn.h>
#include <string.h>

#define AS_ROW(name, suffix, ...) {#name suffix, offsetof(nnc_driver, name)},
static const struct {
    const char *symbol;
    size_t offset;
} functions[] = {NNC_DRIVER_FUNCTIONS(AS_ROW)};

nnc_status nnc_driver_check(const nnc_driver *driver, const char *function, int result)
{
    if (result == 0)
        return NNC_OK;
    const char *name = NULL;
    if (driver->cuGetErrorName(result, &name) != 0 || !name)
        name = "an unknown error";
    if (result == NNC_CU_OUT_OF_MEMORY)
        return NNC_FAIL(NNC_ERROR_MEMORY, "out of memory on the GPU: %s gave %s", function, name);
    return NNC_FAIL(NNC_ERROR_DEVICE, "CUDA failed: %s gave %s (%d)", function, name, result);
}

static nnc_status initialize(const nnc_driver *driver)
{
    int result = driver->cuInit(0);
    if (result == NNC_CU_NO_DEVICE)
        return NNC_FAIL(NNC_ERROR_DEVICE, "the CUDA driver finds no GPU");
    if (result == NNC_CU_STUB_LIBRARY)
        return NNC_FAIL(NNC_ERROR_DEVICE, "no CUDA driver: libcuda.so.1 is the toolkit's stub");
    if (result == NNC_CU_INSUFFICIENT_DRIVER)
        return NNC_FAIL(NNC_ERROR_DEVICE, "the CUDA driver is too old");
    return nnc_driver_check(driver, "cuInit", result);
}

nnc_status nnc_driver_open(nnc_driver *driver)
{
    // The driver starts threads of its own, so it must stay in memory once it has been used.
    driver->library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
    if (!driver->library)
        return NNC_FAIL(NNC_ERROR_DEVICE, "no CUDA driver: %s", dlerror());
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *function = dlsym(driver->library, functions[i].symbol);
        if (!function)
            return NNC_FAIL(NNC_ERROR_DEVICE, "the CUDA driver is too old: it lacks %s",
                            functions[i].symbol);
        memcpy((char *)driver + functions[i].offset, &function, sizeof function);
    }
    void *optional = dlsym(driver->library, "cuGraphAddDependencies_v2");
    memcpy(&driver->cuGraphAddDependencies, &optional, sizeof optional);
    return initialize(driver);
}

void nnc_driver_close(nnc_driver *driver)
{
    if (driver->library)
        dlclose(driver->library);
}
