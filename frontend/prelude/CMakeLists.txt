file(GLOB definitions CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} *.nn)
nnc_embed(prelude prelude_files ${definitions})
nnc_component(prelude SOURCES ${prelude} LINKS nnc_support)
