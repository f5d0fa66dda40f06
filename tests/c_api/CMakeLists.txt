# The pytest files build these programs and the examples, as a user would. The targets here only give
# the linter their flags and the models' headers, and are not part of a normal build.
set(examples ${PROJECT_SOURCE_DIR}/models)
set(curve_flags --precision f64)
set(gpt2_flags -D layers=1)
set(headers)
foreach(model net.nn line.nn scaled.nn flow.nn recall.ir wide.nn pair.ir voice.ir
              ${examples}/stem.nn ${examples}/curve.nn ${examples}/gpt2.nn)
    cmake_path(GET model STEM name)
    add_custom_command(
        OUTPUT ${CMAKE_CURRENT_BINARY_DIR}/${name}.h
        COMMAND nnc ${model} -o ${CMAKE_CURRENT_BINARY_DIR}/${name}.so --target cpu -O0
                ${${name}_flags}
        WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}
        DEPENDS nnc ${model}
        VERBATIM)
    list(APPEND headers ${CMAKE_CURRENT_BINARY_DIR}/${name}.h)
endforeach()
add_custom_target(model_headers DEPENDS ${headers})

file(GLOB callers CONFIGURE_DEPENDS *.c ../ensembles/*.c ../faults/*.c ../libnnc/*.c
     ${examples}/*.c)
add_library(model_callers OBJECT EXCLUDE_FROM_ALL ${callers})
target_include_directories(model_callers PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
target_include_directories(model_callers BEFORE PRIVATE ${public_folder}) # as if installed
add_dependencies(model_callers model_headers)
