find_package(Torch 2.10 REQUIRED)
find_package(Threads REQUIRED)

find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(tomlplusplus REQUIRED)
find_package(CLI11 REQUIRED)
find_package(ZLIB REQUIRED)

find_package(dnnl CONFIG QUIET)
find_package(hwy CONFIG QUIET)
find_package(OpenCV QUIET COMPONENTS core imgcodecs)
find_package(Catch2 3 QUIET)

include(CMakeDependentOption)
cmake_dependent_option(TEMPER_WITH_ONEDNN "Tuned CPU back end" ON "dnnl_FOUND;hwy_FOUND" OFF)
cmake_dependent_option(TEMPER_WITH_OPENCV "Read image files" ON OpenCV_FOUND OFF)
cmake_dependent_option(TEMPER_BUILD_TESTS "Tests and benchmarks" ON
                       "Catch2_FOUND;PROJECT_IS_TOP_LEVEL" OFF)
