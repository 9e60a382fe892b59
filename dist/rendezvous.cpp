#include <temper/dist/rendezvous.h>

#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/TCPStore.hpp>
#include <torch/version.h>

#include <random>
#include <sstream>
#include <thread>

namespace temper::dist {
namespace {

using std::chrono::milliseconds;
using Clock = std::chrono::steady_clock;

/// libtorch before 2.16 may be built without libuv, and later releases warn if asked to do without.
constexpr bool kOnlyLibUv = TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 216;

// Rank 0 posts a fresh token and where it listens. A stale invitation leads to nobody who knows its
// token, so the other ranks read again until they are let in.
constexpr const char* kInvitationKey = "temper/invitation";
constexpr milliseconds kRetryAfter{100};

void check_deadline(Clock::time_point deadline, const std::string& absent) {
  if (Clock::now() < deadline) return;
  throw std::runtime_error(absent + " did not join within distributed.timeout");
}

std::string accept_ranks(Meeting& meeting, const Placement& placement, Clock::time_point deadline) {
  const auto listener = Socket::listen_for(placement.host);
  auto token = c10::str(std::random_device()(), std::random_device()());
  meeting.address = Socket::route_to(placement.host);
  // A host may know its own name as a loopback address, which others must not be sent to.
  const auto& host = is_loopback(meeting.address) ? placement.host : meeting.address;
  meeting.store->set(kInvitationKey, c10::str(token, " ", host, " ", listener.local_port()));

  for (int absent = 1; absent < placement.size;) {
    check_deadline(deadline, c10::str("rank ", absent));
    auto link = listener.accept(kRetryAfter);
    if (!link) continue;
    std::istringstream greeting(link.receive(milliseconds(5000)).value_or(""));
    std::string given;
    int rank = 0;
    int size = 0;
    if (!(greeting >> given >> rank >> size) || given != token) continue;
    TORCH_CHECK(size == placement.size, "rank ", rank, " expects ", size,
                " ranks, but rank 0 expects ", placement.size);
    if (!is_loopback(link.local_address())) meeting.address = link.local_address();
    TORCH_CHECK(meeting.links.emplace(rank, std::move(link)).second, "two processes claim rank ",
                rank);
    while (meeting.links.contains(absent)) ++absent;
  }
  for (const auto& [rank, link] : meeting.links) link.send(token + " " + meeting.address);
  return token;
}

std::string connect_to_leader(Meeting& meeting, const Placement& placement,
                              Clock::time_point deadline) {
  for (;; std::this_thread::sleep_for(kRetryAfter)) {
    check_deadline(deadline, "rank 0 or another rank");
    if (!meeting.store->check({kInvitationKey})) continue;
    std::string token;
    std::string host;
    uint16_t port = 0;
    std::istringstream(meeting.store->get_to_str(kInvitationKey)) >> token >> host >> port;
    auto link = Socket::connect(host, port);
    if (!link) continue;
    link.send(c10::str(token, " ", placement.rank, " ", placement.size));
    const auto patience = std::chrono::ceil<milliseconds>(deadline - Clock::now());
    const auto welcome = link.receive(std::max(patience, kRetryAfter)).value_or("");
    if (!welcome.starts_with(token + " ")) continue;
    meeting.address =
        is_loopback(link.local_address()) ? welcome.substr(token.size() + 1) : link.local_address();
    meeting.links.emplace(0, std::move(link));
    return token;
  }
}

}  // namespace

Meeting meet(const Placement& placement, milliseconds timeout) {
  const auto deadline = Clock::now() + timeout;
  const c10d::TCPStoreOptions options{
      .port = placement.port,
      .isServer = placement.rank == 0 && !placement.launcher_serves_store,
      .waitWorkers = false,
      .timeout = timeout,
      .useLibUV = kOnlyLibUv};
  Meeting meeting{c10::make_intrusive<c10d::TCPStore>(placement.host, options), {}, {}};
  const auto token =
      (placement.rank == 0 ? accept_ranks : connect_to_leader)(meeting, placement, deadline);
  meeting.store = c10::make_intrusive<c10d::PrefixStore>("temper/" + token, meeting.store);
  return meeting;
}

c10::intrusive_ptr<c10d::Store> serve_store(Socket listener) {
  const auto host = listener.local_address();
  const c10d::TCPStoreOptions options{.port = listener.local_port(),
                                      .isServer = true,
                                      .waitWorkers = false,
                                      .masterListenFd = listener.release(),
                                      .useLibUV = kOnlyLibUv};
  return c10::make_intrusive<c10d::TCPStore>(host, options);
}

}  // namespace temper::dist
