cmake_minimum_required(VERSION 3.25)
project(own_loop C CXX)

find_package(Temper REQUIRED COMPONENTS attacks dist)
add_executable(own_loop main.cpp)
target_link_libraries(own_loop PRIVATE Temper::attacks Temper::dist)
