nnc_component(support LINKS m Threads::Threads)
add_subdirectory(data)
