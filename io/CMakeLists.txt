temper_library(io
  SOURCES digest.cpp event_file.cpp file.cpp folder_lock.cpp map_file.cpp model_kind.cpp npy.cpp
          open_model.cpp program_model.cpp safetensors.cpp
          state_dict.cpp weights.cpp zoo.cpp pytorch/archive.cpp pytorch/checkpoint.cpp
          pytorch/exported.cpp pytorch/exported_graph.cpp pytorch/operations.cpp pytorch/pickle.cpp
          pytorch/script.cpp
  USES Temper::nn $<TARGET_NAME_IF_EXISTS:fmt::fmt>
       $<TARGET_NAME_IF_EXISTS:nlohmann_json::nlohmann_json>)
target_link_libraries(temper_io PRIVATE ZLIB::ZLIB OpenSSL::Crypto)

if(TEMPER_WITH_OPENCV)
  target_sources(temper_io PRIVATE image.cpp)
  target_link_libraries(temper_io PRIVATE opencv_core opencv_imgcodecs)
else()
  target_sources(temper_io PRIVATE image_absent.cpp)
endif()

if(TEMPER_WITH_LIBARCHIVE)
  target_sources(temper_io PRIVATE members.cpp)
  target_link_libraries(temper_io PRIVATE LibArchive::LibArchive)
else()
  target_sources(temper_io PRIVATE members_absent.cpp)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS zoo.json)
file(READ zoo.json zoo)
file(CONFIGURE OUTPUT zoo.inc CONTENT "R\"zoo(@zoo@)zoo\"" @ONLY)
target_include_directories(temper_io PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
