# What a build by pip needs besides Dependencies.cmake: the user's own PyTorch, and every optional
# library, so that none is left out without a word.
set(TEMPER_BUILD_PYTHON ON CACHE BOOL "")
set(TEMPER_BUILD_TESTS OFF CACHE BOOL "")
set(TEMPER_INSTALL OFF CACHE BOOL "")
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
# An isolated build hides the user's packages. pip does that through the environment, which -E
# ignores, and uv with a Python of its own.
foreach(python "${Python_EXECUTABLE}" "${Python_EXECUTABLE};-E" "$ENV{VIRTUAL_ENV}/bin/python;-E"
               "$ENV{CONDA_PREFIX}/bin/python;-E")
  execute_process(COMMAND ${python} -c [[
import sys, torch
assert "%d.%d" % sys.version_info[:2] == sys.argv[1]
cards = {"%d.%d" % torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
cuda = (torch.version.cuda or "0").split(".")[0]
print(sys.prefix, torch.__path__[0], *torch.__version__.split(".")[:2], cuda, *cards, sep=";", end="")
]] ${Python_VERSION_MAJOR}.${Python_VERSION_MINOR} OUTPUT_VARIABLE cards RESULT_VARIABLE failed ERROR_QUIET)
  if(NOT failed)
    break()
  endif()
endforeach()
if(failed)
  message(FATAL_ERROR "Temper is compiled for your own PyTorch, so run `pip install torch` first. "
                      "With uv, activate the environment too.")
endif()
execute_process(COMMAND ${Python_EXECUTABLE} -c [[
from importlib import metadata
print(metadata.distribution("onednn-devel-cpu-gomp").locate_file(""), end="")
]] OUTPUT_VARIABLE build_packages COMMAND_ERROR_IS_FATAL ANY)
cmake_path(SET build_prefix NORMALIZE ${build_packages}/../../..)
list(POP_FRONT cards prefix torch_folder torch_major torch_minor torch_cuda)
if("${torch_major}.${torch_minor}" VERSION_LESS 2.10)
  message(FATAL_ERROR "Temper needs PyTorch 2.10 or later, but this is ${torch_major}.${torch_minor}.")
endif()
list(PREPEND CMAKE_PREFIX_PATH ${torch_folder} ${build_prefix} ${prefix})

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATH_SUFFIXES bin)
if(CMAKE_CUDA_COMPILER)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc)
endif()
if(torch_cuda AND nvcc MATCHES "release ${torch_cuda}[.]")
  set(TEMPER_WITH_CUDA ON CACHE BOOL "")
elseif(TEMPER_WITH_CUDA)
  message(FATAL_ERROR "TEMPER_WITH_CUDA needs a PyTorch for CUDA and its nvcc, on PATH or in CUDA_HOME.")
elseif(cards)
  message(WARNING "There is no nvcc of CUDA ${torch_cuda}, so the GPU will work at the level plain.")
endif()
if(TEMPER_WITH_CUDA)
  if(cards AND NOT DEFINED ENV{TORCH_CUDA_ARCH_LIST})
    set(TORCH_CUDA_ARCH_LIST ${cards})
  endif()
elseif(torch_cuda)
  # PyTorch's own CMake files would ask for the CUDA toolkit.
  add_library(torch INTERFACE IMPORTED)
  foreach(name torch_cpu c10)
    find_library(TEMPER_${name} ${name} REQUIRED)
    target_link_libraries(torch INTERFACE ${TEMPER_${name}})
  endforeach()
  target_include_directories(torch INTERFACE ${torch_folder}/include ${torch_folder}/include/torch/csrc/api/include)
  target_compile_definitions(torch INTERFACE USE_DISTRIBUTED USE_C10D_GLOO)
  set(TORCH_INSTALL_PREFIX ${torch_folder})
  set(Torch_VERSION_MAJOR ${torch_major})
  set(Torch_VERSION_MINOR ${torch_minor})
endif()

# PyTorch's wheel brings fmt's headers, which would hide those of another version.
if(EXISTS ${torch_folder}/include/fmt/format.h)
  add_library(fmt::fmt INTERFACE IMPORTED)
  target_compile_definitions(fmt::fmt INTERFACE FMT_HEADER_ONLY)
endif()

# Debian keeps OpenCV's CMake files in a package that needs all of its modules.
find_path(TEMPER_OPENCV_HEADERS opencv2/imgcodecs.hpp PATH_SUFFIXES opencv4 opencv5)
foreach(name opencv_core opencv_imgcodecs)
  find_library(TEMPER_${name} ${name})
  add_library(${name} UNKNOWN IMPORTED)
  set_target_properties(${name} PROPERTIES IMPORTED_LOCATION ${TEMPER_${name}}
                        INTERFACE_INCLUDE_DIRECTORIES ${TEMPER_OPENCV_HEADERS})
endforeach()
if(TEMPER_OPENCV_HEADERS AND TEMPER_opencv_imgcodecs)
  set(OpenCV_FOUND ON)
endif()

function(temper_stop_for_lack_of needed)
  file(STRINGS ${PROJECT_SOURCE_DIR}/docs/python.md command REGEX "^sudo apt install")
  message(FATAL_ERROR "Temper needs ${needed}, with headers. On Debian and Ubuntu, this supplies all "
                      "that it needs:\n ${command}")
endfunction()

function(temper_require_all_parts)
  set(parts ONEDNN JPEG OPENCV LIBARCHIVE CURL)
  set(needs Highway libjpeg-turbo "OpenCV's imgcodecs" libarchive libcurl)
  foreach(part needed IN ZIP_LISTS parts needs)
    if(NOT TEMPER_WITH_${part})
      temper_stop_for_lack_of("${needed}")
    endif()
  endforeach()
endfunction()
