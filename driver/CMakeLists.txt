find_package(PkgConfig REQUIRED)
pkg_check_modules(JANSSON REQUIRED IMPORTED_TARGET GLOBAL jansson)

nnc_component(driver LINKS nnc_frontend nnc_passes nnc_cpu nnc_cuda nnc_library nnc_data
                           PkgConfig::JANSSON ${CMAKE_DL_LIBS})
add_subdirectory(mpi)
