file(GLOB sources CONFIGURE_DEPENDS operators/*.c tuning/*.c)
nnc_embed(formulas onnx_formula_files formulas.nn)
nnc_component(onnx SOURCES ${sources} ${formulas} LINKS nnc_syntax nnc_prelude nnc_ir)
target_link_libraries(nnc_onnx PRIVATE nnc_onnx_messages)
