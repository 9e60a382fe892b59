add_library(simulated_device_objects OBJECT device/allocators.cpp device/arena.cpp device/counts.cpp
            device/cuda_rules.cpp device/generator.cpp device/gloo.cpp device/hooks.cpp
            device/operators.cpp device/streams.cpp)
temper_configure(simulated_device_objects ${CMAKE_DL_LIBS})

# Two libraries to preload. The device alone is a GPU that Temper has no kernels for.
add_library(simulated_device SHARED)
target_link_libraries(simulated_device PRIVATE simulated_device_objects)
add_library(simulated_gpu SHARED temper/cudnn_plans.cpp temper/enqueue.cpp temper/fibres.cpp
            temper/hopper_model.cpp temper/implicit_gemm.cpp temper/runtime.cpp)
temper_configure(simulated_gpu simulated_device_objects Temper::kernels)
add_dependencies(simulated_gpu simulated_device)
target_include_directories(simulated_gpu BEFORE PRIVATE include)
set_source_files_properties(temper/enqueue.cpp temper/implicit_gemm.cpp PROPERTIES
  SKIP_UNITY_BUILD_INCLUSION ON
  COMPILE_OPTIONS "-Wno-unknown-pragmas;$<$<CXX_COMPILER_ID:Clang>:-Wno-pass-failed>")
