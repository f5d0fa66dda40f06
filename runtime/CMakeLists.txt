find_path(NNC_JSMN_DIR jsmn.h REQUIRED)
nnc_component(runtime FOLDERS core cpu cuda stream train weights
              LINKS m Threads::Threads ${CMAKE_DL_LIBS})
target_include_directories(nnc_runtime SYSTEM PRIVATE ${NNC_JSMN_DIR})
