# How every Temper library and program is compiled.

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 0)

# GCC gains little from a precompiled header, and much from one source file per folder.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND NOT DEFINED CMAKE_UNITY_BUILD)
  set(CMAKE_UNITY_BUILD ON)
endif()

find_program(TEMPER_CCACHE ccache)
if(TEMPER_CCACHE AND NOT CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${TEMPER_CCACHE} sloppiness=pch_defines,time_macros)
endif()

# -fPIC for programs too, so that they can share the libraries' precompiled header. Without
# contraction, a kernel rounds alike on every instruction set.
add_compile_options(
  "$<$<COMPILE_LANGUAGE:CXX>:-Wall;-Wextra;-fPIC;-pthread;-ffp-contract=off>"
  "$<$<COMPILE_LANG_AND_ID:CXX,Clang>:SHELL:-Xclang -fno-pch-timestamp>")

set(TEMPER_INCLUDE_DIR ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${TEMPER_INCLUDE_DIR}/temper)

set(write_version ${CMAKE_COMMAND} -D SOURCE=${PROJECT_SOURCE_DIR} -D VERSION=${PROJECT_VERSION}
    -D OUTPUT=${TEMPER_INCLUDE_DIR}/temper/version.h -P ${CMAKE_CURRENT_LIST_DIR}/WriteVersion.cmake)
execute_process(COMMAND ${write_version})
add_custom_target(temper_version ${write_version} BYPRODUCTS ${TEMPER_INCLUDE_DIR}/temper/version.h
                  COMMENT "Re-checking the version" VERBATIM)

if(NOT CMAKE_UNITY_BUILD)
  file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/precompiled.cpp CONTENT "")
  add_library(temper_precompiled OBJECT ${PROJECT_BINARY_DIR}/precompiled.cpp)
  target_link_libraries(temper_precompiled PRIVATE torch)
  target_precompile_headers(temper_precompiled PRIVATE ${CMAKE_CURRENT_LIST_DIR}/precompiled.h)
endif()

function(temper_configure target)
  target_link_libraries(${target} PUBLIC torch Threads::Threads ${ARGN})
  target_include_directories(${target} PUBLIC $<BUILD_INTERFACE:${TEMPER_INCLUDE_DIR}>)
  # PyTorch's wheel exports a std::filesystem of its own that crashes, so the real one comes first.
  target_link_options(${target} PUBLIC LINKER:--push-state,--no-as-needed,-lstdc++,--pop-state)
  target_compile_features(${target} PUBLIC cxx_std_20)
  if(TARGET temper_precompiled)
    target_precompile_headers(${target} REUSE_FROM temper_precompiled)
  endif()
  # Even so, each file instantiates libtorch's templates anew. Small groups keep an edit cheap.
  if(NOT DEFINED CMAKE_UNITY_BUILD)
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 12)
  endif()
endfunction()

# temper_library(folder SOURCES ... USES ...): Temper::folder, with headers as <temper/folder/...>.
function(temper_library folder)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${TEMPER_INCLUDE_DIR}/temper/${folder} SYMBOLIC)
  add_library(temper_${folder} SHARED ${arg_SOURCES})
  add_library(Temper::${folder} ALIAS temper_${folder})
  temper_configure(temper_${folder} ${arg_USES})
  # Components register themselves as their library loads, although no symbol of it may be used.
  target_link_options(temper_${folder} INTERFACE LINKER:--no-as-needed)
  set_target_properties(temper_${folder} PROPERTIES EXPORT_NAME ${folder})
  set_property(GLOBAL APPEND PROPERTY TEMPER_BUILT_LAYERS ${folder})
endfunction()

function(temper_program name)
  cmake_parse_arguments(arg "" "" "SOURCES;USES" ${ARGN})
  add_executable(${name} ${arg_SOURCES})
  temper_configure(${name} ${arg_USES})
endfunction()
