#include <temper/core/notice.h>

#include <iostream>
#include <mutex>
#include <set>
#include <utility>

namespace temper {
namespace {

struct Notices {
  std::mutex mutex;
  std::set<std::string> seen;
  NoticeHandler handler = [](const std::string& text) { std::cerr << "note: " + text + "\n"; };
};

Notices& notices() {
  static Notices instance;
  return instance;
}

}  // namespace

void notice(const std::string& text) {
  const std::scoped_lock lock(notices().mutex);
  if (notices().seen.insert(text).second) notices().handler(text);
}

NoticeHandler set_notice_handler(NoticeHandler handler) {
  const std::scoped_lock lock(notices().mutex);
  notices().seen.clear();
  return std::exchange(notices().handler, std::move(handler));
}

}  // namespace temper
