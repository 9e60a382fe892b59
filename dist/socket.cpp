#include <temper/core/error.h>
#include <temper/dist/socket.h>

#include <netdb.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <unistd.h>

#include <array>
#include <memory>

namespace temper::dist {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

/// A null host is every address of the family.
Addresses resolve(const char* host, uint16_t port, int family = AF_UNSPEC) {
  addrinfo hints{};
  hints.ai_flags = AI_PASSIVE;
  hints.ai_family = family;
  hints.ai_socktype = SOCK_STREAM;
  addrinfo* found = nullptr;
  const int error = getaddrinfo(host, std::to_string(port).c_str(), &hints, &found);
  if (error != 0) refuse("cannot find the host '", host ? host : "", "': ", gai_strerror(error));
  return {found, freeaddrinfo};
}

void check(bool succeeded, const char* action) {
  if (!succeeded) throw std::system_error(errno, std::generic_category(), action);
}

void notice_silence(int descriptor) {
  const auto set = [&](int level, int name, int value) {
    setsockopt(descriptor, level, name, &value, sizeof value);
  };
  set(SOL_SOCKET, SO_KEEPALIVE, 1);
  set(IPPROTO_TCP, TCP_KEEPIDLE, 5);
  set(IPPROTO_TCP, TCP_KEEPINTVL, 1);
  set(IPPROTO_TCP, TCP_USER_TIMEOUT, 20'000);
  set(IPPROTO_TCP, TCP_SYNCNT, 2);
}

bool readable(int descriptor, std::chrono::milliseconds patience) {
  pollfd wanted{descriptor, POLLIN, 0};
  return TEMP_FAILURE_RETRY(poll(&wanted, 1, static_cast<int>(patience.count()))) > 0;
}

std::pair<std::string, uint16_t> local_name(int descriptor) {
  sockaddr_storage storage{};
  socklen_t size = sizeof storage;
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  check(getsockname(descriptor, address, &size) == 0, "getsockname");
  getnameinfo(address, size, host.data(), host.size(), port.data(), port.size(),
              NI_NUMERICHOST | NI_NUMERICSERV);
  return {host.data(), std::stoi(port.data())};
}

}  // namespace

bool is_loopback(const std::string& address) {
  return address.starts_with("127.") || address == "::1" || address == "localhost";
}

Socket::~Socket() {
  if (*this) close(descriptor_);
}

Socket& Socket::operator=(Socket&& other) noexcept {
  std::swap(descriptor_, other.descriptor_);
  return *this;
}

Socket Socket::listen_for(const std::string& host) {
  const auto route = route_to(host);
  const int family = route.find(':') == std::string::npos ? AF_INET : AF_INET6;
  const auto address = resolve(is_loopback(host) ? route.c_str() : nullptr, 0, family);
  Socket listener(socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  check(bind(listener.descriptor_, address->ai_addr, address->ai_addrlen) == 0 &&
            listen(listener.descriptor_, SOMAXCONN) == 0,
        "cannot listen for other ranks");
  return listener;
}

Socket Socket::connect(const std::string& host, uint16_t port) {
  const auto addresses = resolve(host.c_str(), port);
  for (const auto* address = addresses.get(); address; address = address->ai_next) {
    Socket link(socket(address->ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
    notice_silence(link.descriptor_);
    if (::connect(link.descriptor_, address->ai_addr, address->ai_addrlen) == 0) return link;
  }
  return {};
}

std::string Socket::route_to(const std::string& host) {
  const auto addresses = resolve(host.c_str(), 1);
  for (const auto* address = addresses.get(); address; address = address->ai_next) {
    const Socket probe(socket(address->ai_family, SOCK_DGRAM | SOCK_CLOEXEC, 0));  // sends nothing
    if (::connect(probe.descriptor_, address->ai_addr, address->ai_addrlen) == 0)
      return probe.local_address();
  }
  refuse("there is no route to the host '", host, "'");
}

Socket Socket::accept(std::chrono::milliseconds patience) const {
  if (!readable(descriptor_, patience)) return {};
  Socket link(accept4(descriptor_, nullptr, nullptr, SOCK_CLOEXEC));
  notice_silence(link.descriptor_);
  return link;
}

void Socket::send(const std::string& message) const {
  ::send(descriptor_, message.c_str(), message.size() + 1, MSG_NOSIGNAL);
}

std::optional<std::string> Socket::receive(std::chrono::milliseconds patience) const {
  constexpr size_t kLongestMessage = 1 << 16;
  std::string message;
  for (char next = 0; readable(descriptor_, patience) && recv(descriptor_, &next, 1, 0) == 1;) {
    if (next == '\0' || message.size() == kLongestMessage) return message;
    message += next;
  }
  return std::nullopt;
}

std::string Socket::local_address() const { return local_name(descriptor_).first; }
uint16_t Socket::local_port() const { return local_name(descriptor_).second; }

}  // namespace temper::dist
