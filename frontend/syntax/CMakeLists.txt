find_package(BISON 3.6 REQUIRED)
find_package(FLEX 2.6 REQUIRED)

set(generated ${CMAKE_CURRENT_BINARY_DIR})
bison_target(parser parser.y ${generated}/parser.c
             DEFINES_FILE ${generated}/parser.h COMPILE_FLAGS -Wall)
flex_target(scanner scanner.l ${generated}/scanner.c)
add_flex_bison_dependency(scanner parser)

nnc_component(syntax SOURCES ${BISON_parser_OUTPUTS} ${FLEX_scanner_OUTPUTS} LINKS nnc_support)
target_include_directories(nnc_syntax PRIVATE ${generated})
