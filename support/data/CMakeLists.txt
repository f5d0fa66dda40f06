find_package(ZLIB REQUIRED)
nnc_component(data LINKS nnc_support ZLIB::ZLIB)
