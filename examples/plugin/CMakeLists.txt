cmake_minimum_required(VERSION 3.25)
project(mine C CXX)

find_package(Temper REQUIRED COMPONENTS defenses data)
add_library(mine MODULE mine.cpp brightness.cpp momentum_attack.cpp)
target_link_libraries(mine PRIVATE Temper::defenses Temper::data)
