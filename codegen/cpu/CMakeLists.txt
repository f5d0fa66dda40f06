nnc_embed(prelude cpu_prelude prelude/task.h prelude/vector.h prelude/maths.h prelude/storage.h
          prelude/conversions.h)
nnc_embed(attention cpu_attention prelude/attention.h prelude/decoding.h)
file(GLOB packed_files CONFIGURE_DEPENDS prelude/packed/*.h)
nnc_embed(packed cpu_packed ${packed_files})
nnc_component(cpu FOLDERS emit schedule SOURCES ${prelude} ${attention} ${packed}
              LINKS nnc_codegen nnc_ir)
