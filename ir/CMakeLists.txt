nnc_component(ir FOLDERS interpret kernel size tensor text LINKS nnc_support)
