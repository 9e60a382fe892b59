temper_library(io
  SOURCES digest.cpp file.cpp folder_lock.cpp map_file.cpp model_kind.cpp normalisation.cpp
          open_model.cpp weights.cpp
          formats/bmp.cpp formats/event_file.cpp formats/image.cpp formats/mat.cpp
          formats/netpbm.cpp formats/npy.cpp formats/safetensors.cpp
          pytorch/archive.cpp pytorch/checkpoint.cpp pytorch/exported.cpp pytorch/exported_graph.cpp
          pytorch/exported_modes.cpp pytorch/operations.cpp pytorch/pickle.cpp
          pytorch/program_checks.cpp pytorch/program_model.cpp
          pytorch/script.cpp pytorch/state_dict.cpp pytorch/unseen_layers.cpp
          zoo/imagenet.cpp zoo/zoo.cpp
  USES Temper::nn $<TARGET_NAME_IF_EXISTS:fmt::fmt>
       $<TARGET_NAME_IF_EXISTS:nlohmann_json::nlohmann_json>)
target_link_libraries(temper_io PRIVATE ZLIB::ZLIB OpenSSL::Crypto)

if(TEMPER_WITH_JPEG)
  target_sources(temper_io PRIVATE formats/jpeg.cpp)
  target_link_libraries(temper_io PRIVATE JPEG::JPEG)
  # libjpeg's header defines short names, such as FAR and EXTERN.
  set_source_files_properties(formats/jpeg.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
else()
  target_sources(temper_io PRIVATE formats/jpeg_absent.cpp)
endif()
if(TEMPER_WITH_CODECS)
  target_sources(temper_io PRIVATE formats/leptonica.cpp formats/png.cpp formats/tiff.cpp)
  target_link_libraries(temper_io PRIVATE PNG::PNG TIFF::TIFF ${TEMPER_LEPTONICA})
  target_include_directories(temper_io SYSTEM PRIVATE ${TEMPER_LEPTONICA_HEADERS})
  set_source_files_properties(formats/leptonica.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
else()
  target_sources(temper_io PRIVATE formats/codecs_absent.cpp)
endif()
if(TEMPER_WITH_LIBARCHIVE)
  target_sources(temper_io PRIVATE formats/members.cpp)
  target_link_libraries(temper_io PRIVATE LibArchive::LibArchive)
else()
  target_sources(temper_io PRIVATE formats/members_absent.cpp)
endif()

foreach(table zoo imagenet)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS zoo/${table}.json)
  file(READ zoo/${table}.json text)
  file(CONFIGURE OUTPUT ${table}.inc CONTENT "R\"zoo(@text@)zoo\"" @ONLY)
endforeach()
target_include_directories(temper_io PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
