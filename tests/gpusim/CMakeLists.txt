# The simulated driver, build/gpusim/libcuda.so.1. It is for tests, and is never installed.
if(NOT EXISTS ${NNC_CUDA_INCLUDE_DIR}/cuda.h)
    message(STATUS "No cuda.h beside nvrtc.h: the simulated driver will not be built")
    return()
endif()

file(GLOB sources CONFIGURE_DEPENDS driver/*.c machine/*.c ptx/*.c)
set(support arena.c file.c list.c rescue.c table.c writer.c)
list(TRANSFORM support PREPEND ${PROJECT_SOURCE_DIR}/support/)
add_library(simulator OBJECT ${sources} ${support})
set_target_properties(simulator PROPERTIES POSITION_INDEPENDENT_CODE ON)
target_include_directories(simulator SYSTEM PUBLIC ${NNC_CUDA_INCLUDE_DIR})

# Registers and memory are untyped bytes, and results must not depend on the host's compiler.
target_compile_options(simulator PRIVATE -fno-strict-aliasing -ffp-contract=off -fno-math-errno
                                         -fno-trapping-math -fopenmp-simd -fno-semantic-interposition)

# The loops over lanes are as fast as the vectors of the machine that builds them.
include(CheckCCompilerFlag)
check_c_compiler_flag(-march=native HAVE_MARCH_NATIVE)
check_c_compiler_flag(-mprefer-vector-width=512 HAVE_PREFER_VECTOR_WIDTH)
set(fast -O3 $<$<C_COMPILER_ID:Clang>:-Wno-pass-failed>
         $<$<BOOL:${HAVE_MARCH_NATIVE}>:-march=native>
         $<$<BOOL:${HAVE_PREFER_VECTOR_WIDTH}>:-mprefer-vector-width=512>)
list(FILTER sources INCLUDE REGEX "/(machine/[a-z_]*|driver/product)\\.c$")
set_source_files_properties(${sources} PROPERTIES COMPILE_OPTIONS "${fast}")

include(CheckIncludeFile)
set(CMAKE_REQUIRED_INCLUDES ${NNC_CUDA_INCLUDE_DIR})
check_include_file(cublas_v2.h HAVE_CUBLAS_HEADER)
if(HAVE_CUBLAS_HEADER)
    target_sources(simulator PRIVATE cublas/cublas.c)
endif()

find_package(Threads REQUIRED)
function(add_driver name folder exports)
    add_library(${name} SHARED ${ARGN})
    set_target_properties(${name} PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                             LIBRARY_OUTPUT_DIRECTORY ${folder})
    target_link_libraries(${name} PUBLIC simulator PRIVATE Threads::Threads m)
    # Like the real driver, it keeps its state when it is closed and opened again.
    target_link_options(${name} PRIVATE -Wl,--version-script=${CMAKE_CURRENT_SOURCE_DIR}/${exports}
                                        -Wl,-z,nodelete -Wl,-z,defs)
    # The links are made even without the stand-in, so that the real cuBLAS is never found instead.
    file(MAKE_DIRECTORY ${folder})
    foreach(version 12 13)
        file(CREATE_LINK libcuda.so.1 ${folder}/libcublas.so.${version} SYMBOLIC)
    endforeach()
endfunction()

add_driver(gpusim ${PROJECT_BINARY_DIR}/gpusim exports.map)
# For rehearsing a run on a real GPU: one card, with no settings, report or calls of its own.
add_driver(gpusim_plain ${PROJECT_BINARY_DIR}/gpusim/plain plain.map plain.c)
target_link_options(gpusim_plain PRIVATE -Wl,--wrap=getenv)

add_subdirectory(proofs)
