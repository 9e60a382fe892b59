temper_library(nn
  SOURCES batch.cpp batch_limits.cpp batch_norm.cpp behaviour.cpp
          classifier.cpp guard.cpp interceptor.cpp losses.cpp
          network.cpp normaliser.cpp pending_batch.cpp precision.cpp script_network.cpp
          sync_batch_norm.cpp
          fused/check.cpp fused/engine.cpp fused/fast_path.cpp fused/generalise.cpp
          fused/gpu_training.cpp fused/incremental.cpp fused/layer.cpp fused/partition.cpp
          fused/recomputed.cpp fused/record.cpp fused/region.cpp fused/rewrite.cpp fused/trace.cpp fused/training.cpp
          fused/translate.cpp fused/widening.cpp
          models/densenet.cpp models/mnist.cpp models/model.cpp models/network_model.cpp models/preact.cpp models/resnet.cpp
          models/small_cnn.cpp models/stages.cpp models/swish.cpp models/vgg.cpp
  USES Temper::kernels)
