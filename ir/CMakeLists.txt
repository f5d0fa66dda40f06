nnc_component(ir FOLDERS gradient interpret kernel size tensor text LINKS nnc_support)
