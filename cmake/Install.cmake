# What `cmake --install`, CPack and the Python wheel hold. The compiler carries the runtime and the
# prelude inside it, so the files may be moved anywhere.
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# A wheel's data folder is unpacked into the environment's prefix.
set(prefix "")
if(SKBUILD)
    set(prefix "${SKBUILD_DATA_DIR}/")
endif()

install(TARGETS nnc DESTINATION ${prefix}${CMAKE_INSTALL_BINDIR})
# The libraries go in ../lib, where nnc and the Python package look for them.
cmake_path(SET libraries NORMALIZE ${prefix}${CMAKE_INSTALL_BINDIR}/../lib)
install(TARGETS libnnc nnc_codecs DESTINATION ${libraries})
if(TARGET nnc_mpi)
    set_target_properties(nnc_mpi PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
    install(TARGETS nnc_mpi DESTINATION ${libraries})
endif()
# include/nnc-compiler, since include/nnc is ccv's.
install(DIRECTORY ${public_folder} DESTINATION ${prefix}${CMAKE_INSTALL_INCLUDEDIR})
install(DIRECTORY docs models DESTINATION ${prefix}${CMAKE_INSTALL_DATADIR}/doc/nnc
        PATTERN CMakeLists.txt EXCLUDE)
install(DIRECTORY editors DESTINATION ${prefix}${CMAKE_INSTALL_DATADIR}/nnc)
install(FILES LICENSE DESTINATION ${prefix}${CMAKE_INSTALL_DATADIR}/doc/nnc RENAME copyright)

# The licences of what is compiled in, from where Debian keeps them.
set(bundled libonnx-dev)
if(NNC_STATIC_LIBRARIES)
    list(APPEND bundled libjansson-dev libmd-dev libprotobuf-c-dev libutf8proc-dev zlib1g-dev)
endif()
foreach(package IN LISTS bundled)
    install(FILES /usr/share/doc/${package}/copyright RENAME ${package} OPTIONAL
            DESTINATION ${prefix}${CMAKE_INSTALL_DATADIR}/doc/nnc/licences)
endforeach()

# ---- The manual page and completion, which nnc prints from its table of options ----

if(NOT CMAKE_CROSSCOMPILING)
    set(manual ${PROJECT_BINARY_DIR}/nnc.1)
    set(completion ${PROJECT_BINARY_DIR}/nnc.bash)
    add_custom_command(
        OUTPUT ${manual} ${completion}
        COMMAND nnc --man-page > ${manual}
        COMMAND nnc --bash-completion > ${completion}
        DEPENDS nnc
        VERBATIM)
    add_custom_target(nnc_manual ALL DEPENDS ${manual} ${completion})
    install(FILES ${manual} DESTINATION ${prefix}${CMAKE_INSTALL_MANDIR}/man1)
    install(FILES ${completion} RENAME nnc
            DESTINATION ${prefix}${CMAKE_INSTALL_DATADIR}/bash-completion/completions)
endif()

# ---- find_package(nnc) ----

set(package ${PROJECT_BINARY_DIR}/package)
file(RELATIVE_PATH package_to_programs ${CMAKE_INSTALL_FULL_DATADIR}/cmake/nnc
     ${CMAKE_INSTALL_FULL_BINDIR})
file(RELATIVE_PATH package_to_headers ${CMAKE_INSTALL_FULL_DATADIR}/cmake/nnc
     ${CMAKE_INSTALL_FULL_INCLUDEDIR}/nnc-compiler)
configure_file(cmake/nncConfig.cmake.in ${package}/nncConfig.cmake @ONLY)
write_basic_package_version_file(${package}/nncConfigVersion.cmake
                                 COMPATIBILITY SameMajorVersion ARCH_INDEPENDENT)
install(FILES ${package}/nncConfig.cmake ${package}/nncConfigVersion.cmake cmake/AddModel.cmake
        DESTINATION ${prefix}${CMAKE_INSTALL_DATADIR}/cmake/nnc)

# ---- cpack ----

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_NAME nnc)
set(CPACK_PACKAGE_VERSION ${PROJECT_VERSION})
set(CPACK_PACKAGE_CONTACT "The nnc authors")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "neural-network compiler for CUDA and the CPU")
set(CPACK_PACKAGE_DESCRIPTION
    "Compiles a model to one library that infers and trains, and needs only libc.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_DEPENDS "gcc | c-compiler, libc6-dev, binutils")
set(CPACK_DEBIAN_PACKAGE_SUGGESTS graphviz)
# Within another project, that one's packaging is left alone.
set(CPACK_INSTALL_CMAKE_PROJECTS "${PROJECT_BINARY_DIR};nnc;ALL;/")
set(CPACK_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackConfig.cmake)
set(CPACK_SOURCE_OUTPUT_CONFIG_FILE ${PROJECT_BINARY_DIR}/CPackSourceConfig.cmake)
include(CPack)
