nnc_component(passes FOLDERS attention autodiff fuse group finish layout optimize precision stream train
              LINKS nnc_ir)
