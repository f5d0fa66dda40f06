add_subdirectory(syntax)
add_subdirectory(prelude)
add_subdirectory(onnx)

nnc_embed(equivalents equivalent_files builtins/equivalents.nn)
nnc_component(frontend FOLDERS builtins check graph notation SOURCES ${equivalents}
              LINKS nnc_onnx nnc_syntax nnc_prelude nnc_ir nnc_support)
