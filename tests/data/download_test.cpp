#include <temper/data/sources/download.h>
#include <temper/io/digest.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <regex>
#include <thread>

namespace temper::test {
namespace {

const std::string kContent(size_t{64} * 40, 'x');

/// Answers "/whole", "/moved", "/cut", "/cut-once", "/ranges", "/busy" and "/other" on loopback.
/// Unless it `listens`, it only keeps its port from others.
class Server {
 public:
  explicit Server(bool listens = true) {
    auto* any = reinterpret_cast<sockaddr*>(&address_);
    socklen_t size = sizeof address_;
    REQUIRE((bind(socket_, any, size) == 0 && getsockname(socket_, any, &size) == 0));
    if (!listens) return;
    listen(socket_, 8);
    thread_ = std::jthread([this] {
      for (int client = 0; (client = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC)) >= 0;
           close(client))
        answer(client);
    });
  }
  ~Server() {
    shutdown(socket_, SHUT_RDWR);
    thread_ = {};
    close(socket_);
  }
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;

  std::string url(const std::string& path) const {
    return c10::str("http://127.0.0.1:", ntohs(address_.sin_port), path);
  }
  int requests() const { return requests_; }

 private:
  void answer(int client) {
    std::string request(4096, '\0');
    recv(client, request.data(), request.size(), 0);
    const auto asks = [&](const std::string& path) { return request.starts_with("GET " + path); };
    const bool cut = (++requests_ == 1 && asks("/cut-once")) || asks("/cut ");
    auto reply =
        c10::str("HTTP/1.0 200 OK\r\nContent-Length: ", kContent.size(), "\r\n\r\n", kContent);
    if (cut) reply.resize(reply.size() / 2);
    if (asks("/busy") && requests_ == 1) reply = "HTTP/1.0 503 Busy\r\nRetry-After: 1\r\n\r\n";
    if (std::smatch range; asks("/ranges")) {  // a fifth at a time
      const bool resumes = std::regex_search(request, range, std::regex(R"(Range: bytes=(\d+)-)"));
      const size_t begin = resumes ? std::stoul(range[1]) : 0;
      reply = c10::str("HTTP/1.1 206 Partial Content\r\nContent-Range: bytes ", begin, "-",
                       kContent.size() - 1, "/", kContent.size(),
                       "\r\nContent-Length: ", kContent.size() - begin, "\r\n\r\n",
                       kContent.substr(begin, kContent.size() / 5));
    }
    if (asks("/other")) reply.back() = 'y';
    if (asks("/moved")) reply = "HTTP/1.0 302 Found\r\nLocation: /whole\r\n\r\n";
    if (asks("/absent")) reply = "HTTP/1.0 404 Not Found\r\n\r\n";
    send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
  }

  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  sockaddr_in address_{AF_INET, 0, {htonl(INADDR_LOOPBACK)}, {}};
  std::atomic<int> requests_ = 0;
  std::jthread thread_;
};

Outcome train_on(const Project& project, const std::string& url, const Words& flags = {}) {
  const Words settings{"plugins=" + program("libdownloading.so"),
                       "data.name=served",
                       "data.path=data",
                       "data.url=" + url,
                       "data.md5=" + io::md5(kContent),
                       "optimizer.epochs=1"};
  return run(Words{"env", "--unset=TEMPER_MIRROR"} + Project::command(settings, flags),
             project.path());
}

}  // namespace

TEST_CASE("a missing dataset is downloaded once for all ranks, after a redirect, a cut or a wait") {
  if (!data::can_download()) SKIP("no libcurl");
  const Project project;
  const Server server;
  const auto url = server.url(GENERATE("/moved", "/cut-once", "/busy"));
  CHECK_THAT(train_on(project, url, {"--dry-run"}).err, has("a run would download it"));
  const auto outcome = train_on(project, url, {"--nproc=3"});
  CHECK(outcome.exit_code == 0);
  CHECK_THAT(outcome.err, has("downloading pixels"));
  CHECK((project.read("data/served/pixels") == kContent));
  CHECK(train_on(project, url, {"--overwrite"}).exit_code == 0);
  // After a cut, one request finds that this server cannot resume.
  CHECK(server.requests() == (url.ends_with("/cut-once") ? 3 : 2));
}

TEST_CASE("a path that holds the user's own data is not taken for a place to download to") {
  const auto outcome = Project().attempt({"data.name=cifar10"});
  CHECK(outcome.exit_code == 2);
  CHECK_THAT(outcome.err, has("holds no cifar10") && has("data.name"));
}

TEST_CASE("a download that fails names the cause and the way out, and leaves no dataset") {
  if (!data::can_download()) SKIP("no libcurl");
  const Project project;
  const Server server;
  const Server unreachable(/*listens=*/false);
  for (const auto& [url, cause] : {std::pair{server.url("/cut"), "missing"},
                                   {server.url("/other"), "checksum"},
                                   {server.url("/absent"), "404"},
                                   {unreachable.url("/whole"), "connect"}}) {
    const auto outcome = train_on(project, url);
    CHECK(outcome.exit_code == 1);
    CHECK_THAT(outcome.err, has(url) && has(cause) && has("put it at"));
    CHECK_FALSE(exists(project / "data/served"));
  }
  const auto mirrored = run(Project::command({"data.name=cifar10", "data.path=data"}),
                            project.path(), {{"TEMPER_MIRROR", server.url("/whole")}});
  CHECK_THAT(mirrored.err,
             has("/whole/cifar-10-python.tar.gz") && has("c58f30108f718f92721af3b95e74349a"));
}

TEST_CASE("a download goes on from where it was cut") {
  if (!data::can_download()) SKIP("no libcurl");
  const Project project;
  const Server server;
  CHECK(train_on(project, server.url("/ranges")).exit_code == 0);
  CHECK((project.read("data/served/pixels") == kContent));
  CHECK(server.requests() == 5);
}

}  // namespace temper::test
