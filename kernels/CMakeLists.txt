temper_library(kernels
  SOURCES augment.cpp noise.cpp step.cpp workspace.cpp
          cpu/augment.cpp cpu/noise.cpp cpu/step.cpp plain/layers.cpp plain/step.cpp
  USES Temper::core)

if(TEMPER_WITH_ONEDNN)
  target_sources(temper_kernels PRIVATE cpu/convolution.cpp cpu/layers.cpp cpu/pointwise.cpp)
  target_link_libraries(temper_kernels PRIVATE DNNL::dnnl hwy::hwy)
  # Highway includes this file once for each instruction set.
  set_source_files_properties(cpu/pointwise.cpp PROPERTIES
    SKIP_UNITY_BUILD_INCLUSION ON SKIP_PRECOMPILE_HEADERS ON)
else()
  target_sources(temper_kernels PRIVATE cpu/layers_absent.cpp)
endif()
