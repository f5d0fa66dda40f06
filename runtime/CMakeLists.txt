nnc_component(runtime FOLDERS core cpu cuda store stream train weights
              LINKS m Threads::Threads ${CMAKE_DL_LIBS})
