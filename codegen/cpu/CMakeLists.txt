nnc_embed(prelude cpu_prelude prelude/task.h prelude/vector.h prelude/maths.h)
nnc_component(cpu FOLDERS emit schedule SOURCES ${prelude} LINKS nnc_codegen nnc_ir)
