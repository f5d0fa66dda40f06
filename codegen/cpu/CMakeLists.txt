nnc_embed(prelude cpu_prelude prelude/task.h prelude/vector.h prelude/maths.h prelude/storage.h
          prelude/conversions.h)
nnc_embed(attention cpu_attention prelude/attention.h prelude/decoding.h)
nnc_embed(packed cpu_packed prelude/packed/interface.h prelude/packed/expanded.h
          prelude/packed/widened.h prelude/packed/fixed_row.h prelude/packed/pairs.h
          prelude/packed/quads.h)
nnc_component(cpu FOLDERS emit schedule SOURCES ${prelude} ${attention} ${packed}
              LINKS nnc_codegen nnc_ir)
