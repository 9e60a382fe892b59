temper_library(kernels
  SOURCES augment.cpp exact_floats.cpp launch.cpp noise.cpp replays.cpp step.cpp updates.cpp
          vetting.cpp workspace.cpp cuda/layers.cpp plain/layers.cpp plain/step.cpp
  USES Temper::core)

if(TEMPER_WITH_ONEDNN)
  target_sources(temper_kernels PRIVATE cpu/convolution.cpp cpu/layers.cpp cpu/pointwise.cpp
                 cpu/stem.cpp cpu/winograd.cpp cpu/winograd_gradient.cpp cpu/winograd_tiles.cpp)
  target_link_libraries(temper_kernels PRIVATE DNNL::dnnl hwy::hwy)
  # Highway includes these files once for each instruction set.
  set_source_files_properties(cpu/pointwise.cpp cpu/winograd_tiles.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
else()
  target_sources(temper_kernels PRIVATE cpu/layers_absent.cpp)
endif()

if(TEMPER_WITH_CUDA)
  target_sources(temper_kernels PRIVATE cuda/enqueue.cu cuda/runtime.cpp)
  set_target_properties(temper_kernels PROPERTIES
    CUDA_ARCHITECTURES OFF CUDA_STANDARD 20 CUDA_RUNTIME_LIBRARY Shared)
  # Without fused multiply-adds the kernels round as on a CPU; memory bounds their speed anyway.
  set_source_files_properties(cuda/enqueue.cu PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS "--fmad=false;-Xptxas=--warn-on-spills")
else()
  target_sources(temper_kernels PRIVATE cuda/runtime_absent.cpp)
endif()
