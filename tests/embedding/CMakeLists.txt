# Someone else's project, which has only libtorch and takes Temper's sources from TEMPER_GIT_URL.
cmake_minimum_required(VERSION 3.25)
project(embedding C CXX)

find_package(Torch REQUIRED)
include(FetchContent)
FetchContent_Declare(Temper GIT_REPOSITORY ${TEMPER_GIT_URL} GIT_TAG ${TEMPER_GIT_TAG})
FetchContent_MakeAvailable(Temper)

add_executable(embedding ../../examples/own_loop/main.cpp)
target_link_libraries(embedding PRIVATE Temper::defenses Temper::dist)
