nnc_component(passes FOLDERS attention autodiff fuse group finish layout optimize phases precision stream train
              LINKS nnc_ir)
