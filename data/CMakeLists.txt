temper_library(data
  SOURCES dataset.cpp loader.cpp source.cpp sources/array_index.cpp sources/arrays.cpp
          sources/cifar.cpp
          sources/cifar_batch.cpp sources/class_folders.cpp sources/download.cpp sources/folder_layout.cpp
          sources/corruptions.cpp sources/idx.cpp sources/numpy.cpp sources/svhn.cpp
          transforms/mixing.cpp
  USES Temper::io)
target_link_libraries(temper_data PRIVATE ZLIB::ZLIB)

if(TEMPER_WITH_CURL)
  target_sources(temper_data PRIVATE sources/fetch.cpp)
  target_link_libraries(temper_data PRIVATE CURL::libcurl)
else()
  target_sources(temper_data PRIVATE sources/fetch_absent.cpp)
endif()
