#include <temper/dist/group.h>

#include <ATen/ATen.h>

namespace temper::dist {
namespace {

struct NothingToReduce final : GradientReducer {
  void backward(const at::Tensor& loss) override { loss.backward(); }
};

struct Solo final : Group {
  int64_t rank() const override { return 0; }
  int64_t size() const override { return 1; }
  void sum(const at::Tensor& /*values*/) override {}
  void broadcast(const at::Tensor& /*values*/) override {}
  at::Tensor gather(const at::Tensor& values) override { return values.unsqueeze(0).clone(); }
  std::unique_ptr<GradientReducer> reducer(const std::vector<at::Tensor>& /*parameters*/,
                                           bool /*unused_parameters*/) override {
    return std::make_unique<NothingToReduce>();
  }
  int64_t collectives() const override { return 0; }
  void fail(const std::string& /*cause*/, int /*exit_code*/) override {}
};

}  // namespace

void Group::barrier() { sum(at::zeros({1})); }

std::string Group::broadcast_text(std::string text) {
  const auto length = at::full({1}, std::ssize(text), at::kLong);
  broadcast(length);
  text.resize(length.item<int64_t>());
  if (!text.empty()) broadcast(at::from_blob(text.data(), {std::ssize(text)}, at::kByte));
  return text;
}

std::vector<std::string> Group::gather_text(const std::string& text) {
  const auto lengths = gather(at::full({1}, std::ssize(text), at::kLong));
  auto padded = text + std::string(lengths.max().item<int64_t>() + 1 - text.size(), ' ');
  const auto all = gather(at::from_blob(padded.data(), {std::ssize(padded)}, at::kByte));
  std::vector<std::string> texts;
  texts.reserve(size());
  for (int64_t i = 0; i < size(); ++i)
    texts.emplace_back(static_cast<const char*>(all[i].const_data_ptr()),
                       lengths[i].item<int64_t>());
  return texts;
}

std::shared_ptr<Group> solo() { return std::make_shared<Solo>(); }

}  // namespace temper::dist
