# What a build by pip needs besides Dependencies.cmake: the user's own PyTorch, and every optional
# library, so that none is left out without a word.
set(TEMPER_BUILD_PYTHON ON CACHE BOOL "")
set(TEMPER_BUILD_TESTS OFF CACHE BOOL "")
set(TEMPER_INSTALL OFF CACHE BOOL "")
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(COMMAND ${Python_EXECUTABLE} -c [[
import sys, torch
cards = {"%d.%d" % torch.cuda.get_device_capability(i) for i in range(torch.cuda.device_count())}
cuda = (torch.version.cuda or "0").split(".")[0]
print(sys.prefix, torch.__path__[0], *torch.__version__.split(".")[:2], cuda, *cards, sep=";", end="")
]] OUTPUT_VARIABLE cards RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "Temper is compiled for your own PyTorch. Install that first, and give pip --no-build-isolation.")
endif()
list(POP_FRONT cards prefix torch_folder torch_major torch_minor torch_cuda)
if("${torch_major}.${torch_minor}" VERSION_LESS 2.10)
  message(FATAL_ERROR "Temper needs PyTorch 2.10 or later, but this is ${torch_major}.${torch_minor}.")
endif()
list(PREPEND CMAKE_PREFIX_PATH ${torch_folder} ${prefix})

find_program(CMAKE_CUDA_COMPILER nvcc HINTS ENV CUDA_HOME PATH_SUFFIXES bin)
if(torch_cuda AND (cards OR CMAKE_CUDA_COMPILER))
  set(TEMPER_WITH_CUDA ON CACHE BOOL "")
endif()
if(TEMPER_WITH_CUDA)
  execute_process(COMMAND ${CMAKE_CUDA_COMPILER} --version OUTPUT_VARIABLE nvcc)
  if(NOT nvcc MATCHES "release ${torch_cuda}[.]")
    message(FATAL_ERROR "This PyTorch needs the nvcc of CUDA ${torch_cuda}, on PATH or in CUDA_HOME. "
                        "To build for the CPU alone, give pip -C cmake.define.TEMPER_WITH_CUDA=OFF.")
  endif()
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

function(temper_require_all_parts)
  set(parts ONEDNN JPEG OPENCV LIBARCHIVE CURL)
  set(needs "onednn-devel-cpu-gomp from pip, and Highway" libjpeg-turbo "OpenCV's imgcodecs" libarchive libcurl)
  if(TEMPER_WITH_CUDA)
    list(APPEND parts CUDNN_FRONTEND)
    list(APPEND needs "nvidia-cudnn-frontend from pip")
  endif()
  foreach(part needed IN ZIP_LISTS parts needs)
    if(NOT TEMPER_WITH_${part})
      message(SEND_ERROR "Temper needs ${needed}, with headers. docs/python.md lists the packages.")
    endif()
  endforeach()
endfunction()
