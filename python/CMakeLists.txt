find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
# PyTorch's wheel brings pybind11 in its own headers, and conda's has it beside Python's.
execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys, sysconfig; print(sys.prefix, sysconfig.get_path('platlib'), sep=';', end='')"
                OUTPUT_VARIABLE python_places COMMAND_ERROR_IS_FATAL ANY)
find_library(TEMPER_TORCH_PYTHON torch_python HINTS ${TORCH_INSTALL_PREFIX} ${python_places}
             PATH_SUFFIXES lib torch/lib REQUIRED)
find_path(TEMPER_PYBIND11 pybind11/pybind11.h HINTS ${TORCH_INCLUDE_DIRS} ${python_places}
          PATH_SUFFIXES include pybind11/include REQUIRED)

file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${TEMPER_INCLUDE_DIR}/temper/python SYMBOLIC)
Python_add_library(temper_python MODULE WITH_SOABI engine/attacks.cpp engine/calls.cpp
                   engine/components.cpp engine/datasets.cpp engine/defense.cpp
                   engine/live_network.cpp engine/models.cpp engine/module.cpp
                   engine/optimizer.cpp engine/pretrained.cpp engine/results.cpp)
target_link_libraries(temper_python PRIVATE Temper::apps ${TEMPER_TORCH_PYTHON})
target_compile_options(temper_python PRIVATE -idirafter${TEMPER_PYBIND11} -O1)
# pybind11's headers take most of the time.
set_target_properties(temper_python PROPERTIES OUTPUT_NAME _engine UNITY_BUILD ON
  CXX_VISIBILITY_PRESET hidden LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/python/temper)

# With build/python on PYTHONPATH, the package runs from the source tree.
file(GLOB_RECURSE modules CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR} temper/*.py)
foreach(module IN LISTS modules)
  cmake_path(GET module PARENT_PATH package)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/python/${package})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR}/${module} ${PROJECT_BINARY_DIR}/python/${module} SYMBOLIC)
endforeach()
set(built ${PROJECT_BINARY_DIR}/python/temper/_built.py)
if(TEMPER_WITH_CUDA)
  string(REGEX MATCH "^[0-9]+" cuda ${CMAKE_CUDA_COMPILER_VERSION})
endif()
file(CONFIGURE OUTPUT ${built} CONTENT [[
VERSION = "${PROJECT_VERSION}"
TORCH = "${Torch_VERSION_MAJOR}.${Torch_VERSION_MINOR}"
CUDA = "${cuda}"
]])

if(SKBUILD)
  # Python has loaded libtorch by then. The second place is the environment's lib.
  get_property(libraries GLOBAL PROPERTY TEMPER_BUILT_LAYERS)
  list(TRANSFORM libraries PREPEND temper_)
  set_target_properties(${libraries} PROPERTIES INSTALL_RPATH "$ORIGIN;$ORIGIN/../../../..")
  set_target_properties(temper_python PROPERTIES INSTALL_RPATH $ORIGIN/lib)
  # libtorch has inline functions of the same names from another oneDNN.
  target_link_options(temper_kernels PRIVATE LINKER:-Bsymbolic-functions)
  install(TARGETS ${libraries} DESTINATION temper/lib)
  install(TARGETS temper_python DESTINATION temper)
  if(EXISTS ${TEMPER_FETCHED})
    install(CODE "execute_process(COMMAND_ERROR_IS_FATAL ANY COMMAND \"${Python_EXECUTABLE}\"
      \"${CMAKE_CURRENT_SOURCE_DIR}/wheel/bundle.py\" \"${TEMPER_FETCHED}\" \"\${CMAKE_INSTALL_PREFIX}/temper/lib\")")
  endif()
  install(FILES ${built} DESTINATION temper)
  install(DIRECTORY ../recipes DESTINATION ${SKBUILD_DATA_DIR}/share/temper PATTERN *.py EXCLUDE)
endif()
