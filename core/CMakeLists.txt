temper_library(core SOURCES generators.cpp notice.cpp option_values.cpp options.cpp plugin.cpp
                            submodules.cpp text.cpp value.cpp)
target_link_libraries(temper_core PRIVATE ${CMAKE_DL_LIBS})
add_dependencies(temper_core temper_version)
