# nnc carries the runtime twice: as sources, and as an object for each folder, which saves compiling
# them for each model. The objects ignore this build's flags, since sanitizers must not reach users'
# libraries.
set(runtime ${PROJECT_SOURCE_DIR}/runtime)
file(GLOB_RECURSE runtime_sources CONFIGURE_DEPENDS ${runtime}/*.c)
file(GLOB_RECURSE runtime_headers CONFIGURE_DEPENDS ${runtime}/*.h)
# Nothing unwinds through a library, since it calls none of its user's code.
set(common_flags -std=gnu11 -fPIC -fvisibility=hidden -fno-asynchronous-unwind-tables -fno-ident)
# With a section for each function, the linker can drop those that a model never calls.
set(runtime_flags -O2 -D_GNU_SOURCE -ffunction-sections -fdata-sections)
# These are in even the smallest library, where they are most of its size.
set(small_folders core cpu weights)
include(CheckCCompilerFlag)
check_c_compiler_flag(-Oz NNC_HAS_OZ) # from GCC 12
set(size_flag $<IF:$<BOOL:${NNC_HAS_OZ}>,-Oz,-Os>)
foreach(folder ${small_folders} cuda store stream train)
    file(GLOB sources ${runtime}/${folder}/*.c)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${folder}.o)
    set(flags ${common_flags} ${runtime_flags} -fno-plt)
    if(folder IN_LIST small_folders)
        list(APPEND flags ${size_flag})
    endif()
    add_custom_command(
        OUTPUT ${object}
        COMMAND ${CMAKE_C_COMPILER} ${flags} -iquote ${PROJECT_SOURCE_DIR}
                -r -nostdlib ${sources} -o ${object}
        DEPENDS ${sources} ${runtime_headers}
        VERBATIM)
    list(APPEND runtime_objects ${object})
endforeach()
nnc_embed(sources_table runtime_sources ${runtime_sources} ${runtime_headers})
nnc_embed(object_table runtime_objects ${runtime_objects})
nnc_embed(script_table linker_script relro.ld)

nnc_component(library SOURCES ${sources_table} ${object_table} ${script_table}
              LINKS nnc_codegen nnc_runtime)
list(JOIN common_flags " " common_flags)
list(JOIN runtime_flags " " runtime_flags)
target_compile_definitions(nnc_library PRIVATE COMMON_FLAGS="${common_flags}"
                                               RUNTIME_FLAGS="${runtime_flags}")
