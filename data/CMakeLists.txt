temper_library(data
  SOURCES dataset.cpp loader.cpp source.cpp subset.cpp
          sources/array_index.cpp sources/arrays.cpp sources/cifar.cpp sources/cifar_batch.cpp
          sources/class_folders.cpp sources/corruptions.cpp sources/download.cpp
          sources/folder_layout.cpp sources/idx.cpp sources/image_files.cpp sources/image_list.cpp
          sources/listed_files.cpp sources/numpy.cpp
          sources/streamed_images.cpp sources/svhn.cpp sources/webdataset.cpp
          transforms/cutout.cpp transforms/mixing.cpp transforms/preprocessing.cpp transforms/random_crop.cpp
          transforms/resample.cpp
  USES Temper::io)
target_link_libraries(temper_data PRIVATE ZLIB::ZLIB)
# GCC vectorises its loops only at -O3.
set_source_files_properties(transforms/resample.cpp PROPERTIES
  COMPILE_OPTIONS -O3 SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)

if(TEMPER_WITH_CURL)
  target_sources(temper_data PRIVATE sources/fetch.cpp)
  target_link_libraries(temper_data PRIVATE CURL::libcurl)
else()
  target_sources(temper_data PRIVATE sources/fetch_absent.cpp)
endif()
