temper_library(io SOURCES digest.cpp file.cpp folder_lock.cpp safetensors.cpp weights.cpp
  USES Temper::nn fmt::fmt nlohmann_json::nlohmann_json)
target_link_libraries(temper_io PRIVATE ZLIB::ZLIB OpenSSL::Crypto)

if(TEMPER_WITH_OPENCV)
  target_sources(temper_io PRIVATE image.cpp)
  target_link_libraries(temper_io PRIVATE opencv_core opencv_imgcodecs)
else()
  target_sources(temper_io PRIVATE image_absent.cpp)
endif()
