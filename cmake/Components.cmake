# nnc_component(NAME [FOLDERS folder…] [SOURCES extra…] [LINKS library…])
# Makes the static library nnc_NAME from the C files in the calling folder and in FOLDERS.
function(nnc_component name)
    cmake_parse_arguments(COMPONENT "" "" "FOLDERS;SOURCES;LINKS" ${ARGN})
    list(TRANSFORM COMPONENT_FOLDERS APPEND /*.c)
    file(GLOB sources CONFIGURE_DEPENDS *.c ${COMPONENT_FOLDERS})
    add_library(nnc_${name} STATIC ${sources} ${COMPONENT_SOURCES})
    target_link_libraries(nnc_${name} PUBLIC ${COMPONENT_LINKS})
    # libnnc.so is made of them too, and keeps only the functions that its calls reach.
    set_target_properties(nnc_${name} PROPERTIES POSITION_INDEPENDENT_CODE ON
                                                 C_VISIBILITY_PRESET hidden)
    target_compile_options(nnc_${name} PRIVATE -ffunction-sections)
endfunction()

# nnc_public_header(PATH)
# Makes a header, named from the project's root, part of <libnnc.h>.
function(nnc_public_header path)
    set_property(GLOBAL APPEND PROPERTY NNC_PUBLIC_HEADERS ${path})
endfunction()

# nnc_embed(OUTPUT_VARIABLE SYMBOL file…)
# Generates a C file that defines `const EmbeddedFile SYMBOL[]` (support/embedded.h).
function(nnc_embed output symbol)
    set(source ${CMAKE_CURRENT_BINARY_DIR}/${symbol}.c)
    add_custom_command(
        OUTPUT ${source}
        COMMAND ${CMAKE_COMMAND} -DROOT=${PROJECT_SOURCE_DIR} -DSYMBOL=${symbol} -DOUTPUT=${source}
                "-DFILES=${ARGN}" -P ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        DEPENDS ${ARGN} ${PROJECT_SOURCE_DIR}/cmake/EmbedFiles.cmake
        VERBATIM)
    set(${output} ${source} PARENT_SCOPE)
endfunction()
