#include <temper/attacks/memo.h>

#include <c10/util/ScopeExit.h>

namespace temper::attacks {
namespace {

thread_local Memo* current_memo = nullptr;

}  // namespace

Memo::Memo() : outer_(std::exchange(current_memo, this)) {}
Memo::~Memo() { current_memo = outer_; }

kernels::StepResult Memo::recall(const at::Tensor& images,
                                 const std::function<kernels::StepResult()>& search) {
  // An attack that is made of others is remembered as one.
  Memo* memo = std::exchange(current_memo, nullptr);
  const auto restore = c10::make_scope_exit([memo] { current_memo = memo; });
  if (!memo) return search();
  if (memo->next_ == memo->found_.size()) memo->found_.push_back(search());
  const auto& found = memo->found_[memo->next_++];
  return found.point.sizes() == images.sizes()
             ? kernels::StepResult{found.point.clone(), found.bad_gradient}
             : search();
}

}  // namespace temper::attacks
