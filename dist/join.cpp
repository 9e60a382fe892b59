#include <temper/core/error.h>
#include <temper/dist/c10d/backends.h>
#include <temper/dist/join.h>
#include <temper/dist/rendezvous.h>
#include <temper/dist/watchdog.h>

#include <ATen/ATen.h>

#include <csignal>

namespace temper::dist {
namespace {

class Ranks final : public Group {
 public:
  Ranks(const Placement& placement, Meeting meeting, at::Device device, Backend backend,
        std::chrono::milliseconds timeout)
      : timeout_(timeout),
        c10d_(
            c10::make_intrusive<c10d::ProcessGroup>(meeting.store, placement.rank, placement.size)),
        watchdog_(placement, std::move(meeting.links), [this] {
          if (auto* nccl = nccl_.load()) nccl->abort();
        }) {
    using Kind = c10d::ProcessGroup::BackendType;
    const auto add = [&](at::DeviceType type, Kind kind, const BackendPointer& made) {
      c10d_->setBackend(type, kind, made);
      c10d_->setDefaultBackend(kind);
      if (backends_.empty() || backends_.back() != made) backends_.push_back(made);
    };
    const BackendSetting setting{meeting.store, placement.rank, placement.size, timeout};
    add(at::kCPU, Kind::GLOO, gloo_backend(setting, meeting.address));
    if (device.is_cpu()) return;
    if (backend == Backend::gloo || !built_with_nccl()) {
      add(device.type(), Kind::GLOO, BackendPointer(backends_.front()));
    } else {
      add(device.type(), Kind::NCCL, nccl_backend(setting));
      nccl_ = backends_.back().get();
    }
  }

  /// A shutdown waits for collectives that are under way, which the others may never join.
  ~Ranks() override {
    if (auto* nccl = nccl_.exchange(nullptr))
      std::uncaught_exceptions() > 0 ? nccl->abort() : nccl->shutdown();
  }
  Ranks(const Ranks&) = delete;
  Ranks& operator=(const Ranks&) = delete;

  int64_t rank() const override { return c10d_->getRank(); }
  int64_t size() const override { return c10d_->getSize(); }

  void sum(const at::Tensor& values) override {
    std::vector tensors{values};
    backend_for(values).allreduce(tensors)->wait();
  }

  void broadcast(const at::Tensor& values) override {
    std::vector tensors{values};
    backend_for(values).broadcast(tensors)->wait();
  }

  at::Tensor gather(const at::Tensor& values) override {
    auto all = at::empty({size(), values.numel()}, values.options());
    std::vector own{values.detach().contiguous().flatten()};
    std::vector<std::vector<at::Tensor>> rows{all.unbind(0)};
    backend_for(values).allgather(rows, own)->wait();
    auto sizes = values.sizes().vec();
    sizes.insert(sizes.begin(), size());
    return all.view(sizes);
  }

  std::unique_ptr<GradientReducer> reducer(const std::vector<at::Tensor>& parameters,
                                           bool unused_parameters) override {
    return bucketed_reducer(c10d_, parameters, unused_parameters);
  }

  void wait_for_all() override {
    const auto key = c10::str("arrived ", waits_++);
    const auto store = c10d_->getStore();
    // The watchdog still ends the wait if a rank dies.
    for (auto arrived = store->add(key, 1); arrived < size(); arrived = store->add(key, 0))
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    barrier();  // rank 0 may serve the store, and must not leave first
  }

  int64_t collectives() const override {
    uint64_t count = 0;
    for (const auto& backend : backends_) count += backend->getSequenceNumberForGroup();
    return static_cast<int64_t>(count);
  }

  void fail(const std::string& cause, int exit_code) override {
    if (size() == 1) return;
    // Gloo's words for it name a source file and a buffer.
    if (cause.find("Timed out waiting") == std::string::npos) watchdog_.fail(cause, exit_code);
    watchdog_.fail(
        c10::str("another rank has stalled: no answer within ",
                 std::chrono::duration<double>(timeout_).count(), " s (distributed.timeout)"),
        exit_code);
  }

 private:
  c10d::Backend& backend_for(const at::Tensor& values) const {
    return *c10d_->getBackend(values.device().type());
  }

  std::chrono::milliseconds timeout_;
  int64_t waits_ = 0;
  std::vector<BackendPointer> backends_;
  std::atomic<c10d::Backend*> nccl_ = nullptr;
  c10::intrusive_ptr<c10d::ProcessGroup> c10d_;
  Watchdog watchdog_;
};

}  // namespace

void JoinOptions::visit(Fields& field) {
  field("timeout", timeout, "seconds to wait for another rank").at_least(1).at_most(1e6);
  field("backend", backend, {"auto", "gloo"},
        "how ranks communicate: auto is NCCL on GPUs; gloo can share a GPU");
}

std::shared_ptr<Group> join(at::Device device, const JoinOptions& options,
                            const Placement& placement) {
  if (placement.launcher.empty()) return solo();
  // Gloo writes to a dead rank's socket, and the signal would end this one with the wrong cause.
  if (const auto own = std::signal(SIGPIPE, SIG_IGN); own != SIG_DFL) std::signal(SIGPIPE, own);
  const auto timeout = std::chrono::ceil<std::chrono::milliseconds>(
      std::chrono::duration<double>(checked(options).timeout));
  // Ranks start at different times, so a timeout chosen for a step does not bound the meeting.
  auto meeting =
      meet(placement, std::max<std::chrono::milliseconds>(timeout, std::chrono::minutes(1)));
  return std::make_shared<Ranks>(placement, std::move(meeting), device, options.backend, timeout);
}

}  // namespace temper::dist
