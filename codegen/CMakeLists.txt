nnc_component(codegen FOLDERS common LINKS nnc_ir)
add_subdirectory(library)
add_subdirectory(cpu)
add_subdirectory(cuda)
