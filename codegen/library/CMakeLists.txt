# nnc carries the runtime twice: as sources, and as an object that saves compiling them for each
# model. The object ignores this build's flags, since sanitizers must not reach users' libraries.
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/*.c)
file(GLOB_RECURSE runtime_headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/runtime/*.h)
set(runtime_object ${CMAKE_CURRENT_BINARY_DIR}/runtime.o)
set(common_flags -std=gnu11 -fPIC -fvisibility=hidden)
set(runtime_flags -O2 -D_GNU_SOURCE)
add_custom_command(
    OUTPUT ${runtime_object}
    COMMAND ${CMAKE_C_COMPILER} ${common_flags} ${runtime_flags} -iquote ${PROJECT_SOURCE_DIR}
            -idirafter ${NNC_JSMN_DIR} -r -nostdlib ${runtime_sources} -o ${runtime_object}
    DEPENDS ${runtime_sources} ${runtime_headers}
    VERBATIM)
nnc_embed(sources_table runtime_sources ${runtime_sources} ${runtime_headers}
          ${NNC_JSMN_DIR}/jsmn.h)
nnc_embed(object_table runtime_object ${runtime_object})

nnc_component(library SOURCES ${sources_table} ${object_table} LINKS nnc_codegen nnc_runtime)
list(JOIN common_flags " " common_flags)
list(JOIN runtime_flags " " runtime_flags)
target_compile_definitions(nnc_library PRIVATE COMMON_FLAGS="${common_flags}"
                                               RUNTIME_FLAGS="${runtime_flags}")
