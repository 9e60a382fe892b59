#include <temper/kernels/cpu/convolution.h>
#include <temper/kernels/cpu/vector_pointwise.h>

#include <ATen/Parallel.h>

namespace temper::kernels {
namespace cpu {
namespace {

class TunedLayers final : public LayerBackend {
 public:
  std::string name() const override { return "oneDNN"; }
  std::unique_ptr<Convolution> convolution(const ConvolutionShape& shape) override {
    return fastest_convolution(shape, workspace_);
  }
  std::unique_ptr<Pointwise> pointwise(int64_t channels, Activation activation) override {
    return std::make_unique<VectorPointwise>(channels, activation, workspace_);
  }
  int64_t block_size(int64_t widest) const override {
    constexpr int64_t kElementsPerThread = int64_t{1} << 18;
    return at::get_num_threads() * std::clamp<int64_t>(kElementsPerThread / widest, 1, 16);
  }

 private:
  Workspace workspace_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<LayerBackend> tuned_cpu_layers() { return std::make_unique<cpu::TunedLayers>(); }

}  // namespace temper::kernels
