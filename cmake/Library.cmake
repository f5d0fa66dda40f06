# libnnc.so: the driver and the trainer, of which only the public headers' calls are visible.
set(NNC_CATCH_BUGS LINKER:--wrap=abort,--wrap=__assert_fail) # see driver/bugs.c
add_library(libnnc SHARED $<TARGET_OBJECTS:nnc_driver> $<TARGET_OBJECTS:nnc_train>)
add_library(nnc::libnnc ALIAS libnnc)
set(exports ${PROJECT_SOURCE_DIR}/cmake/libnnc.map)
set_target_properties(libnnc PROPERTIES
    OUTPUT_NAME nnc SOVERSION 0 LINKER_LANGUAGE C LINK_DEPENDS ${exports}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
target_link_libraries(libnnc PRIVATE nnc_train)
add_dependencies(libnnc nnc_codecs)
target_link_options(libnnc PRIVATE LINKER:--version-script=${exports} LINKER:--gc-sections
                                   ${NNC_CATCH_BUGS})
target_link_options(libnnc PRIVATE LINKER:--wrap=stdin) # see driver/no_input.c

# The public headers alone, laid out as they are installed, with libnnc.h to include them all.
set(public_folder ${PROJECT_BINARY_DIR}/include/nnc-compiler)
get_property(public_headers GLOBAL PROPERTY NNC_PUBLIC_HEADERS)
set(includes "")
foreach(header IN LISTS public_headers)
    configure_file(${header} ${public_folder}/${header} COPYONLY)
    string(APPEND includes "#include \"${header}\"\n")
endforeach()
foreach(header runtime/descriptor.h runtime/types.h)
    configure_file(${header} ${public_folder}/${header} COPYONLY)
endforeach()
file(CONFIGURE OUTPUT ${public_folder}/libnnc.h
     CONTENT "// All of libnnc. docs/libnnc.md describes it.\n#pragma once\n\n${includes}")
target_include_directories(libnnc INTERFACE ${public_folder})
