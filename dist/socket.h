#pragma once

#include <chrono>
#include <optional>
#include <string>
#include <utility>

namespace temper::dist {

/// A TCP socket that carries whole messages. It notices a silent host within 20 seconds.
class Socket {
 public:
  Socket() = default;
  ~Socket();
  Socket(Socket&& other) noexcept : descriptor_(other.release()) {}
  Socket& operator=(Socket&& other) noexcept;

  /// Listens on a free port. If `host` names this machine's loopback, it listens only there.
  static Socket listen_for(const std::string& host);
  /// Closed if nobody answers.
  static Socket connect(const std::string& host, uint16_t port);
  /// The address that this machine reaches `host` from.
  static std::string route_to(const std::string& host);

  /// Closed if nobody calls in time.
  Socket accept(std::chrono::milliseconds patience) const;
  /// A lost peer shows in the next `receive`.
  void send(const std::string& message) const;
  /// Nothing if the peer has gone or stays silent.
  std::optional<std::string> receive(std::chrono::milliseconds patience) const;

  std::string local_address() const;
  uint16_t local_port() const;

  explicit operator bool() const { return descriptor_ >= 0; }
  int descriptor() const { return descriptor_; }
  int release() { return std::exchange(descriptor_, -1); }

 private:
  explicit Socket(int descriptor) : descriptor_(descriptor) {}

  int descriptor_ = -1;
};

bool is_loopback(const std::string& address);

}  // namespace temper::dist
