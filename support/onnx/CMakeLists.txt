# ONNX's protocol buffers as C structs, for the importer and the exporter.
find_package(PkgConfig REQUIRED)
pkg_check_modules(PROTOBUF_C REQUIRED IMPORTED_TARGET libprotobuf-c)
find_program(NNC_PROTOC_C protoc-c REQUIRED)
find_file(NNC_ONNX_PROTO onnx.proto PATH_SUFFIXES onnx REQUIRED)

set(messages ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c.c ${CMAKE_CURRENT_BINARY_DIR}/onnx.pb-c.h)
cmake_path(GET NNC_ONNX_PROTO PARENT_PATH proto_folder)
add_custom_command(
    OUTPUT ${messages}
    COMMAND ${NNC_PROTOC_C} --proto_path=${proto_folder} --c_out=. onnx.proto
    DEPENDS ${NNC_ONNX_PROTO}
    VERBATIM)

nnc_component(onnx_messages SOURCES ${messages} LINKS PkgConfig::PROTOBUF_C)
target_include_directories(nnc_onnx_messages SYSTEM PUBLIC ${CMAKE_CURRENT_BINARY_DIR})
