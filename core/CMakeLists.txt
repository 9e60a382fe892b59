temper_library(core SOURCES notice.cpp options.cpp text.cpp)
