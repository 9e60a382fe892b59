cmake_minimum_required(VERSION 3.25)
project(attack_image C CXX)

find_package(Temper REQUIRED COMPONENTS attacks io)
find_package(OpenCV REQUIRED COMPONENTS core imgcodecs)
add_executable(attack_image main.cpp)
target_link_libraries(attack_image PRIVATE Temper::attacks Temper::io opencv_core opencv_imgcodecs)
