#include <temper/core/error.h>
#include <temper/core/submodules.h>
#include <temper/dist/data_parallel.h>

#include <ATen/ATen.h>

namespace temper::dist {
namespace {

void check_synchronisable(const torch::nn::Module& model) {
  model.apply([](const std::string& name, const torch::nn::Module& layer) {
    if (!is_batch_norm(layer) || dynamic_cast<const Synchronisable*>(&layer)) return;
    refuse("'", name, "' is a ", layer.name(),
           ", which cannot be synchronised; build it as "
           "temper::nn::BatchNorm, or leave BatchNorm unsynchronised");
  });
}

void check_same_everywhere(Group& group, const std::vector<at::Tensor>& tensors) {
  std::string own;
  for (const auto& tensor : tensors)
    own += c10::str(tensor.sizes(), tensor.dtype(), tensor.requires_grad());
  const auto differs = at::full({1}, group.broadcast_text(own) == own ? 0 : 1, at::kLong);
  group.sum(differs);
  if (differs.item<bool>()) refuse("the ranks hold models of different shapes or types");
}

}  // namespace

DataParallel::DataParallel(std::shared_ptr<torch::nn::Module> module, std::shared_ptr<Group> group,
                           const DataParallelOptions& options,
                           const std::vector<at::Tensor>& beside)
    : module_(std::move(module)), group_(std::move(group)), options_(options) {
  if (options.sync_batch_norm) check_synchronisable(*module_);
  std::vector<at::Tensor> state;
  std::unordered_set<const c10::TensorImpl*> seen;  // tied weights are listed twice
  auto weights = module_->parameters();
  weights.insert(weights.end(), beside.begin(), beside.end());
  for (const auto& parameter : weights) {
    if (!seen.insert(parameter.unsafeGetTensorImpl()).second) continue;
    state.push_back(parameter);
    if (parameter.requires_grad()) trained_.push_back(parameter);
  }
  if (trained_.empty()) refuse("the model has no parameter to train");
  std::ranges::copy(module_->buffers(), std::back_inserter(state));
  check_same_everywhere(*group_, state);
  if (group_->size() > 1) broadcast_together(*group_, state);

  if (options.overlaps) reducer_ = group_->reducer(trained_, options.unused_parameters);
  if (options.sync_batch_norm) synchronise_layers(group_);
  if (options.buffers == Buffers::average) average_.emplace(*module_);
}

DataParallel::~DataParallel() {
  if (options_.sync_batch_norm) synchronise_layers(nullptr);
}

void DataParallel::synchronise_layers(const std::shared_ptr<Group>& group) {
  for (const auto& layer : module_->modules()) {
    if (auto* shared = dynamic_cast<Synchronisable*>(layer.get())) shared->synchronise(group);
  }
}

at::Tensor DataParallel::weighted(const at::Tensor& loss, const Shard& shard) {
  if (shard.size < 0 || shard.total < std::max<int64_t>(shard.size, 1)) {
    refuse("a shard of ", shard.size, " samples cannot be part of ", shard.total);
  }
  samples_seen_ += shard.size;
  // The reducer divides by the number of ranks.
  return loss *
         (static_cast<double>(shard.size * group_->size()) / static_cast<double>(shard.total));
}

void DataParallel::backward(const at::Tensor& loss, const Shard& shard) {
  if (reducer_) return reducer_->backward(weighted(loss, shard));
  accumulate(loss, shard);
  reduce(samples_seen_);
}

void DataParallel::reduce(int64_t samples) {
  samples_seen_ = samples;
  if (group_->size() == 1) return;
  std::vector<at::Tensor> flat;
  std::vector<int64_t> lengths;
  for (const auto& parameter : trained_) {
    auto& gradient = parameter.mutable_grad();
    if (!gradient.defined())
      refuse(
          "some parameters got no gradient from the loss, so the ranks could not average theirs; "
          "if that is intended, set unused_parameters");
    // Autograd gives a gradient its parameter's layout, which is the same on all ranks.
    if (!gradient.is_non_overlapping_and_dense()) gradient = gradient.contiguous();
    flat.push_back(gradient.as_strided({gradient.numel()}, {1}));
    lengths.push_back(gradient.numel());
  }
  const auto all = at::cat(flat).div_(group_->size());
  group_->sum(all);
  at::_foreach_copy_(flat, all.split_with_sizes(lengths));
}

void DataParallel::accumulate(const at::Tensor& loss, const Shard& shard) {
  weighted(loss, shard).backward();
}

void DataParallel::reconcile_buffers() {
  const auto weight = static_cast<double>(std::exchange(samples_seen_, 0));
  if (group_->size() == 1) return;
  if (average_) average_->reconcile(*group_, weight);
  if (options_.buffers == Buffers::rank0) broadcast_together(*group_, module_->buffers());
}

}  // namespace temper::dist
