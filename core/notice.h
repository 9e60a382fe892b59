#pragma once

#include <functional>
#include <string>
#include <vector>

namespace temper {

using NoticeHandler = std::function<void(const std::string&)>;

/// Tells the user something in one line, on stderr by default. A repeated text is dropped.
void notice(const std::string& text);

/// Sends later notices to `handler`, forgets which were seen, and returns the previous handler.
NoticeHandler set_notice_handler(NoticeHandler handler);

/// Whether the user wants notices of what is only of interest, as --verbose says.
bool is_verbose();
void set_verbose(bool on);

/// Says that work takes a slower way than it was meant to. That is a notice, and goes to all
/// `Fallbacks` too, so call it each time that the slower way is taken.
void fallback(const std::string& text);

/// While it lives, it gathers the fallbacks of all threads for a report, each once.
class Fallbacks {
 public:
  Fallbacks();
  ~Fallbacks();
  Fallbacks(const Fallbacks&) = delete;
  Fallbacks& operator=(const Fallbacks&) = delete;

  std::vector<std::string> texts() const;

 private:
  std::vector<std::string> texts_;
};

/// A reason to doubt a figure. It goes to this thread's newest `WarningCollector`, or else is a
/// notice.
void add_warning(const std::string& text);

/// While it lives, it gathers this thread's warnings for a report, each once.
class WarningCollector {
 public:
  WarningCollector();
  ~WarningCollector();
  WarningCollector(const WarningCollector&) = delete;
  WarningCollector& operator=(const WarningCollector&) = delete;

  mutable std::vector<std::string> texts;

 private:
  WarningCollector* outer_;
};

}  // namespace temper
