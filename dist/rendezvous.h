#pragma once

#include <temper/dist/placement.h>
#include <temper/dist/socket.h>

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <map>

namespace temper::dist {

/// What ranks that have met hold.
struct Meeting {
  /// Holds no key from an earlier attempt, which torchrun's store keeps across restarts.
  c10::intrusive_ptr<c10d::Store> store;
  /// An address of this host that the other ranks can reach.
  std::string address;
  /// Sockets by the peer's rank. Rank 0 has one to each other rank, and they have one to rank 0.
  std::map<int, Socket> links;
};

Meeting meet(const Placement& placement, std::chrono::milliseconds timeout);

/// Serves a store on `listener` while the result lives.
c10::intrusive_ptr<c10d::Store> serve_store(Socket listener);

}  // namespace temper::dist
