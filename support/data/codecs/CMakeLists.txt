# A module that nnc opens for its first picture or sound. So nnc starts without these libraries, and
# they are never linked in statically: libexif and libsndfile are under the LGPL.
find_package(PkgConfig REQUIRED)
set(CMAKE_FIND_LIBRARY_SUFFIXES .so)
pkg_check_modules(NNC_CODECS REQUIRED IMPORTED_TARGET libpng libturbojpeg libexif sndfile)
add_library(nnc_codecs MODULE codecs.c jpeg.c orientation.c png.c wav.c)
target_link_libraries(nnc_codecs PRIVATE PkgConfig::NNC_CODECS)
set_target_properties(nnc_codecs PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}
                                            C_VISIBILITY_PRESET hidden)
