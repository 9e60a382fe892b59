temper_library(data
  SOURCES arrays.cpp cifar.cpp cifar_batch.cpp class_folders.cpp dataset.cpp download.cpp idx.cpp
          loader.cpp mixing.cpp numpy.cpp source.cpp
  USES Temper::io)
target_link_libraries(temper_data PRIVATE ZLIB::ZLIB)

if(TEMPER_WITH_CURL)
  target_sources(temper_data PRIVATE fetch.cpp)
  target_link_libraries(temper_data PRIVATE CURL::libcurl)
else()
  target_sources(temper_data PRIVATE fetch_absent.cpp)
endif()
