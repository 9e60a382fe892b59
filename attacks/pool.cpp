#include <temper/attacks/pool.h>
#include <temper/attacks/threat.h>

#include <ATen/ATen.h>

namespace temper::attacks {
namespace {

/// In the order of Batch::columns.
constexpr std::array kBatchColumns{"images", "labels", "targets", "radii", "mask", "mixture"};

}  // namespace

nn::Batch Pool::batch() const {
  nn::Batch batch;
  for (size_t i = 0; i < kBatchColumns.size(); ++i) {
    if (columns_.contains(kBatchColumns[i])) *batch.columns()[i] = (*this)[kBatchColumns[i]];
  }
  return batch;
}

void Pool::set_batch(nn::Batch batch) {
  for (size_t i = 0; i < kBatchColumns.size(); ++i)
    columns_[kBatchColumns[i]] = *batch.columns()[i];
}

Pool Pool::where(const at::Tensor& mask) const {
  const auto rows = rows_where(mask);
  Pool chosen = *this;
  if (rows.size(0) == size()) return chosen;
  for (auto& [name, column] : chosen.columns_) {
    if (column.defined()) column = column.index_select(0, rows);
  }
  return chosen;
}

void Pool::append(const Pool& more) {
  if (more.size() == 0) return;
  if (size() == 0) {
    *this = more;
    return;
  }
  for (auto& [name, column] : columns_) {
    if (column.defined()) column = at::cat({column, more[name]});
  }
}

}  // namespace temper::attacks
