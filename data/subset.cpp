#include <temper/data/subset.h>

#include <ATen/ATen.h>

namespace temper::data {
namespace {

struct ChosenImages final : ImageSet {
  ChosenImages(std::shared_ptr<const ImageSet> inner, at::Tensor rows)
      : inner(std::move(inner)), rows(std::move(rows)) {}

  at::Tensor of(const at::Tensor& indices) const { return rows.index({indices.cpu()}); }

  at::Tensor labels() const override { return inner->labels().index({rows}); }
  std::vector<std::string> class_names() const override { return inner->class_names(); }
  at::Tensor fetch(const at::Tensor& indices) const override { return inner->fetch(of(indices)); }
  void prefetch(const at::Tensor& indices) const override { inner->prefetch(of(indices)); }
  void prefetch_pinned(const at::Tensor& indices) const override {
    inner->prefetch_pinned(of(indices));
  }
  bool is_in_memory() const override { return inner->is_in_memory(); }
  std::string file(int64_t index) const override {
    return inner->file(rows[index].item<int64_t>());
  }
  std::string identity() const override { return inner->identity(); }
  std::string survey_files() const override { return inner->survey_files(); }
  std::shared_ptr<const ImageSet> randomly_cropped(const RandomCrop& crop) const override {
    const auto cropped = inner->randomly_cropped(crop);
    return cropped ? std::make_shared<ChosenImages>(cropped, rows) : nullptr;
  }

  std::shared_ptr<const ImageSet> redrawn(uint64_t key) const override {
    const auto other = inner->redrawn(key);
    return other ? std::make_shared<ChosenImages>(other, rows) : nullptr;
  }

  std::shared_ptr<const ImageSet> inner;
  at::Tensor rows;
};

}  // namespace

bool is_sorted_by_class(const at::Tensor& labels) {
  const auto sizes = labels.bincount().to(at::kDouble);
  const auto count = static_cast<double>(labels.numel());
  const auto repeats = labels.slice(0, 1).eq(labels.slice(0, 0, -1)).sum().item<double>();
  if (repeats > 0 && repeats == count - sizes.gt(0).sum().item<double>()) return true;
  const double by_chance = (sizes * (sizes - 1)).sum().item<double>() / count;
  return repeats - by_chance > std::max(4 * std::sqrt(by_chance), (count - by_chance) / 2);
}

at::Tensor rows_from_all_classes(const at::Tensor& labels, int64_t count) {
  if (count >= labels.numel() || !is_sorted_by_class(labels)) return {};
  const auto sizes = labels.bincount();
  const auto label = labels.accessor<int64_t, 1>();
  const auto size = sizes.accessor<int64_t, 1>();
  // Each sample gets the share of its class that comes before it, and the lowest shares are taken.
  std::vector<double> seen(sizes.numel());
  std::vector<double> shares(labels.numel());
  for (int64_t i = 0; i < labels.numel(); ++i)
    shares[i] = seen[label[i]]++ / static_cast<double>(size[label[i]]);
  return at::tensor(shares, at::kDouble).argsort(/*stable=*/true, 0).slice(0, 0, count).msort();
}

Dataset limited(const Dataset& dataset, std::optional<int64_t> count) {
  const auto rows = count ? rows_from_all_classes(dataset.labels, *count) : at::Tensor();
  Dataset some = dataset;
  some.provenance.is_limited |= count && *count <= dataset.size();
  if (!rows.defined()) return some.first(count.value_or(dataset.size()));
  some.images = std::make_shared<ChosenImages>(dataset.images, rows);
  some.labels = dataset.labels.index({rows});
  const auto& earlier = dataset.provenance.rows;
  some.provenance.rows = earlier.defined() ? earlier.index({rows}) : rows;
  return some;
}

}  // namespace temper::data
