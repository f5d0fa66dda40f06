add_subdirectory(onnx)

find_package(BISON 3.6 REQUIRED)
find_package(FLEX 2.6 REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR})
bison_target(parser syntax/parser.y ${generated}/parser.c
             DEFINES_FILE ${generated}/parser.h COMPILE_FLAGS -Wall)
flex_target(scanner syntax/scanner.l ${generated}/scanner.c)
add_flex_bison_dependency(scanner parser)

nnc_embed(prelude prelude_files prelude/activations.nn prelude/normalization.nn prelude/losses.nn
          prelude/recurrent.nn prelude/images.nn prelude/signals.nn)
nnc_component(frontend FOLDERS builtins check graph notation syntax
              SOURCES ${prelude} ${BISON_parser_OUTPUTS} ${FLEX_scanner_OUTPUTS}
              LINKS nnc_onnx nnc_ir nnc_support)
target_include_directories(nnc_frontend PRIVATE ${generated})
