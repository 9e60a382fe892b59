# Writes the file `missing`, with conda-forge's package for each library that the system lacks.
cmake_minimum_required(VERSION 3.25)
project(probe C CXX)

find_path(leptonica_FOUND leptonica/allheaders.h)
file(WRITE ${PROJECT_BINARY_DIR}/missing "")
# bundle.py adapts these versions of oneDNN and Highway to an older C++ runtime. libarchive's other
# build is under the GPL.
foreach(library "dnnl;3;onednn 3.13.* omp*" "hwy;1.0;libhwy 1.4.*" "nlohmann_json;3;nlohmann_json"
                "tomlplusplus;3;tomlplusplus" "CLI11;2.1;cli11" "ZLIB;1;zlib" "OpenSSL;1.1;openssl"
                "JPEG;62;libjpeg-turbo" "PNG;1.6;libpng" "TIFF;4.5;libtiff" "leptonica;1;leptonica"
                "LibArchive;3;libarchive * lgpl*" "CURL;7.66;libcurl")
  list(POP_FRONT library name version)
  if(NOT ${name}_FOUND)
    find_package(${name} ${version} QUIET)
  endif()
  if(NOT ${name}_FOUND OR TEMPER_FETCH_ALL)
    file(APPEND ${PROJECT_BINARY_DIR}/missing "${library}\n")
  endif()
endforeach()
