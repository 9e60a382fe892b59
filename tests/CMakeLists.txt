file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${TEMPER_INCLUDE_DIR}/temper/tests SYMBOLIC)
# Tests spend their time in the libraries, and as one file they compile far sooner unoptimised.
if(CMAKE_UNITY_BUILD)
  add_compile_options(-O0)
endif()

set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/README.md)
file(READ ${PROJECT_SOURCE_DIR}/README.md readme)
string(REGEX MATCH "```cpp\n((#include[^\n]*\n)+)([^`]*)```" snippet "${readme}")
set(includes "${CMAKE_MATCH_1}")
set(statements "${CMAKE_MATCH_3}")
configure_file(tools/readme_snippet.cpp.in readme_snippet.cpp @ONLY)
temper_program(readme-snippet SOURCES ${CMAKE_CURRENT_BINARY_DIR}/readme_snippet.cpp USES Temper::attacks)

temper_program(logits SOURCES tools/logits.cpp USES Temper::io)

# Beside the programs, where the tests look for them.
function(test_plugin name)
  add_library(${name} MODULE ${ARGN})
  temper_configure(${name} Temper::defenses Temper::data)
  set_target_properties(${name} PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
endfunction()
test_plugin(own tools/own_plugin.cpp)
test_plugin(example ../examples/plugin/mine.cpp ../examples/plugin/brightness.cpp
            ../examples/plugin/momentum_attack.cpp)
test_plugin(clashing tools/clashing_plugin.cpp)
test_plugin(downloading tools/downloading_plugin.cpp)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp support/*.cpp)
temper_program(tests SOURCES main.cpp ${sources}
  USES Temper::apps Catch2::Catch2 ZLIB::ZLIB ${CMAKE_DL_LIBS} )
add_dependencies(tests train-robust eval-robust logits readme-snippet own example clashing
                 downloading)
set_property(SOURCE support/files.cpp PROPERTY COMPILE_OPTIONS -DTEMPER_SOURCE_DIR="${PROJECT_SOURCE_DIR}")
add_test(NAME tests COMMAND tests)

# It gives a device to a libtorch that has none, and switches stacks in x86-64's assembly.
if(NOT TARGET torch_cuda AND CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  add_subdirectory(simulated_gpu EXCLUDE_FROM_ALL)
endif()

if(TEMPER_FUZZ)
  foreach(layer core io data)
    target_compile_options(temper_${layer} PRIVATE -fsanitize-coverage=inline-8bit-counters,pc-table,trace-cmp)
  endforeach()
  temper_program(fuzzer SOURCES fuzz/fuzzer.cpp support/files.cpp support/parsers.cpp USES Temper::data)
  target_link_options(fuzzer PRIVATE -fsanitize=fuzzer)
endif()
