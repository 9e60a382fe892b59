cmake_minimum_required(VERSION 3.25)
project(Temper VERSION 0.3.0 LANGUAGES C CXX)

if(PROJECT_IS_TOP_LEVEL AND NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()

# Each folder may use those before it; tests/layout_test.cpp reads this line.
set(TEMPER_LAYERS core kernels dist nn attacks defenses io data eval train report store engine apps)

if(SKBUILD)
  include(cmake/Wheel.cmake)
endif()
include(cmake/Dependencies.cmake)
if(SKBUILD)
  temper_require_all_parts()
endif()
include(cmake/Targets.cmake)

foreach(layer IN LISTS TEMPER_LAYERS)
  if(layer STREQUAL "io" AND NOT TEMPER_BUILD_PROGRAMS)
    break()
  endif()
  add_subdirectory(${layer})
endforeach()

option(TEMPER_BUILD_PYTHON "The Python package, for the interpreter in Python_EXECUTABLE" OFF)
if(TEMPER_BUILD_PYTHON)
  add_subdirectory(python)
endif()

if(TEMPER_BUILD_TESTS)
  enable_testing()
  add_subdirectory(tests)
  add_subdirectory(bench)
endif()
include(cmake/Package.cmake)
