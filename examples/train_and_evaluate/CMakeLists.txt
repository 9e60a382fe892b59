cmake_minimum_required(VERSION 3.25)
project(train_and_evaluate C CXX)

find_package(Temper REQUIRED COMPONENTS engine)
add_executable(train_and_evaluate main.cpp)
target_link_libraries(train_and_evaluate PRIVATE Temper::engine)
