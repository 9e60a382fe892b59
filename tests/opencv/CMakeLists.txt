# A project of its own, for an installed Temper, since nothing else needs OpenCV.
cmake_minimum_required(VERSION 3.25)
project(mats C CXX)

find_package(Temper REQUIRED COMPONENTS attacks)
find_package(OpenCV REQUIRED COMPONENTS core)
find_package(Catch2 3 REQUIRED)
add_executable(mats mats.cpp)
target_link_libraries(mats PRIVATE Temper::attacks opencv_core Catch2::Catch2WithMain)
