temper_library(kernels
  SOURCES augment.cpp batch_norm.cpp descent.cpp exact_floats.cpp gpu_level.cpp gpu_memory.cpp
          graph_cache.cpp graph_pool.cpp launch.cpp noise.cpp recycled_memory.cpp snapshot.cpp step.cpp
          threshold.cpp verification.cpp workspace.cpp cuda/epilogue.cpp cuda/hopper_plans.cpp
          cuda/job.cpp cuda/layers.cpp cuda/plans.cpp cuda/trial.cpp cuda/weights.cpp
          hopper/tiling.cpp plain/convolution.cpp plain/layers.cpp plain/step.cpp
          plain/threshold.cpp
  USES Temper::core)

if(TEMPER_WITH_ONEDNN)
  target_sources(temper_kernels PRIVATE cpu/attention.cpp cpu/convolution.cpp cpu/indirect.cpp cpu/layers.cpp
                 cpu/pointwise.cpp cpu/products.cpp cpu/rows.cpp cpu/stem.cpp cpu/winograd.cpp
                 cpu/winograd_gradient.cpp cpu/winograd_tiles.cpp)
  target_link_libraries(temper_kernels PRIVATE DNNL::dnnl hwy::hwy)
  # PyTorch's wheel has the headers of another oneDNN.
  target_include_directories(temper_kernels SYSTEM BEFORE PRIVATE
                             $<TARGET_PROPERTY:DNNL::dnnl,INTERFACE_INCLUDE_DIRECTORIES>)
  # Highway includes these files once for each instruction set.
  set_source_files_properties(cpu/pointwise.cpp cpu/products.cpp cpu/rows.cpp cpu/winograd_tiles.cpp PROPERTIES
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
# It instantiates every body for the CPU, which is a large part of the time.
set_source_files_properties(launch.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)

if(TEMPER_WITH_CUDA AND CMAKE_CUDA_FLAGS MATCHES "code=sm_90")
  add_subdirectory(hopper)
  target_sources(temper_kernels PRIVATE $<TARGET_OBJECTS:temper_hopper>)
else()
  target_sources(temper_kernels PRIVATE hopper/implicit_gemm_absent.cpp)
endif()

if(TEMPER_WITH_CUDNN_FRONTEND)
  target_sources(temper_kernels PRIVATE cuda/cudnn_plans.cpp)
  target_link_libraries(temper_kernels PRIVATE ${TEMPER_CUDNN_LIBRARY})
  # A linker with a sysroot of its own looks for run paths inside that.
  cmake_path(GET TEMPER_CUDNN_LIBRARY PARENT_PATH cudnn_folder)
  target_link_options(temper_kernels INTERFACE LINKER:-rpath-link,${cudnn_folder})
  set_property(GLOBAL PROPERTY TEMPER_CUDNN_FOLDER ${cudnn_folder})
  # Hidden, since libtorch holds another version of the same inline functions.
  set_source_files_properties(cuda/cudnn_plans.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON
    COMPILE_OPTIONS "-O1;-fvisibility=hidden;-isystem${TEMPER_CUDNN_FRONTEND};-isystem${TEMPER_CUDNN_HEADERS}")
else()
  target_sources(temper_kernels PRIVATE cuda/cudnn_plans_absent.cpp)
endif()
