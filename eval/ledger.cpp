#include <temper/core/error.h>
#include <temper/eval/ledger.h>

#include <ATen/ATen.h>

namespace temper::eval {

Ledger::Ledger(int64_t samples, at::Tensor images)
    : entries_(at::zeros({samples, sizeof(Entry) / sizeof(double)}, at::kDouble)),
      images_(std::move(images)) {}

std::span<Entry> Ledger::entries() const {
  return {static_cast<Entry*>(entries_.data_ptr()), static_cast<size_t>(entries_.size(0))};
}

int64_t Ledger::survivors(size_t stage) const {
  return std::ranges::count_if(entries(),
                               [&](const Entry& entry) { return entry.survived(stage); });
}

void Ledger::merge(const io::Tensors& stored, const io::Path& file) {
  for (const auto& [name, own] : tensors()) {
    if (stored.contains(name) && stored.at(name).sizes() == own.sizes() &&
        stored.at(name).dtype() == own.dtype())
      continue;
    refuse(file.string(), " does not belong to this evaluation; start again with --overwrite");
  }
  const auto progress = [](const at::Tensor& rows) {
    return rows.select(1, 0) + 1e9 * rows.select(1, 1);
  };
  const auto ahead = progress(stored.at("entries")) > progress(entries_);
  for (const auto& [name, own] : tensors()) {
    const auto rows = ahead.slice(0, 0, own.size(0));
    at::Tensor(own).index_put_({rows}, stored.at(name).index({rows}));
  }
}

void Ledger::exchange(dist::Group& group) {
  for (const auto& part : {entries_, images_}) {
    const auto foreign = at::arange(part.size(0)) % group.size() != group.rank();
    part.index_fill_(0, foreign.nonzero().squeeze(1), 0);
    group.sum(part);
  }
}

}  // namespace temper::eval
