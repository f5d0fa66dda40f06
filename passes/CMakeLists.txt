nnc_component(passes FOLDERS attention autodiff fuse group layout optimize precision stream train
              LINKS nnc_ir)
