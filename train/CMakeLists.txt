nnc_embed(style report_style report/style.css)
nnc_component(train FOLDERS data members report single SOURCES ${style} LINKS nnc_driver)
