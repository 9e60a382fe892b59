#include <temper/core/error.h>
#include <temper/nn/network.h>

namespace temper::nn {
namespace {

thread_local FeatureCollector* newest_collector = nullptr;

}  // namespace

std::shared_ptr<Network> Network::twin() const {
  refuse("training copies the model, so its class has to override Network::twin()");
}

std::map<std::string, at::Tensor> Network::state() {
  std::map<std::string, at::Tensor> tensors;
  for (auto& layer : submodules()) {
    layer.parameters.merge(layer.buffers);
    for (const auto& [name, tensor] : layer.parameters)
      tensors[layer.name.empty() ? name : layer.name + "." + name] = tensor;
  }
  return tensors;
}

void name_feature(const std::string& name, const at::Tensor& value) {
  if (newest_collector) newest_collector->features[name] = value;
}

FeatureCollector::FeatureCollector() : outer_(std::exchange(newest_collector, this)) {}
FeatureCollector::~FeatureCollector() { newest_collector = outer_; }

}  // namespace temper::nn
