nnc_embed(style report_style report/style.css)
nnc_component(train FOLDERS data ensemble inspect loop media methods report
                    SOURCES ${style} LINKS nnc_driver)
nnc_public_header(train/train.h)
