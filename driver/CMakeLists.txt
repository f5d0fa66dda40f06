find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)

nnc_embed(page explore_page_files explore/page.html explore/page.css explore/page.js)
nnc_component(driver FOLDERS explore inspect SOURCES ${page}
              LINKS nnc_frontend nnc_passes nnc_cpu nnc_cuda nnc_library nnc_onnx_export
                    nnc_data PkgConfig::JANSSON ${CMAKE_DL_LIBS})
nnc_public_header(driver/libnnc.h)
add_subdirectory(mpi)
