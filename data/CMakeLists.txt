temper_library(data
  SOURCES cifar.cpp class_folders.cpp dataset.cpp idx.cpp loader.cpp source.cpp
  USES Temper::io)
target_link_libraries(temper_data PRIVATE ZLIB::ZLIB)
