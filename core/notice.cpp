#include <temper/core/notice.h>

#include <algorithm>
#include <atomic>
#include <iostream>
#include <mutex>
#include <set>
#include <utility>

namespace temper {
namespace {

thread_local WarningCollector* newest_collector = nullptr;

struct Notices {
  std::mutex mutex;
  std::set<std::string> seen;
  std::set<std::vector<std::string>*> fallbacks;
  std::atomic<bool> verbose = false;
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

bool is_verbose() { return notices().verbose; }
void set_verbose(bool on) { notices().verbose = on; }

void fallback(const std::string& text) {
  notice(text);
  const std::scoped_lock lock(notices().mutex);
  for (auto* texts : notices().fallbacks) {
    if (std::ranges::count(*texts, text) == 0) texts->push_back(text);
  }
}

Fallbacks::Fallbacks() {
  const std::scoped_lock lock(notices().mutex);
  notices().fallbacks.insert(&texts_);
}

Fallbacks::~Fallbacks() {
  const std::scoped_lock lock(notices().mutex);
  notices().fallbacks.erase(&texts_);
}

std::vector<std::string> Fallbacks::texts() const {
  const std::scoped_lock lock(notices().mutex);
  return texts_;
}

void add_warning(const std::string& text) {
  if (!newest_collector) return notice(text);
  if (std::ranges::count(newest_collector->texts, text) == 0)
    newest_collector->texts.push_back(text);
}

WarningCollector::WarningCollector() : outer_(std::exchange(newest_collector, this)) {}
WarningCollector::~WarningCollector() { newest_collector = outer_; }

}  // namespace temper
