#pragma once

#include <temper/core/monitor.h>

#include <chrono>
#include <functional>
#include <optional>
#include <string>

namespace temper::apps {

/// A bar on stderr with the rate and the time left. In a log it is a line every half minute.
class ProgressBar {
 public:
  /// `done` of `total` images are done already, and `later` more follow this bar's.
  ProgressBar(std::string title, int64_t done, int64_t total, int64_t later = 0,
              const char* unit = "img");
  ~ProgressBar();
  ProgressBar(const ProgressBar&) = delete;
  ProgressBar& operator=(const ProgressBar&) = delete;

  /// `detail` is called only when the bar is drawn, so it may wait for a GPU.
  void advance(int64_t done, const std::function<std::string()>& detail = {});

 private:
  using Clock = std::chrono::steady_clock;

  bool on_terminal_;
  std::string title_;
  int64_t first_;
  int64_t done_;
  int64_t total_;
  int64_t later_;
  const char* unit_;
  Clock::time_point started_ = Clock::now();
  Clock::time_point drawn_ = started_;
};

/// Shows bars and warnings on stderr if it is `visible`, and stops the work on a signal.
class Terminal : public Monitor {
 public:
  explicit Terminal(bool visible) : visible_(visible) {}

  void begin(const std::string& task, int64_t done, int64_t total, int64_t later) override {
    if (visible_) bar_.emplace(task, done, total, later);
  }
  void advance(int64_t done, const std::function<std::string()>& detail) override {
    if (bar_) bar_->advance(done, detail);
  }
  void end() override { bar_.reset(); }
  void announce(const std::string& text) override;
  void warn(const std::string& text) override;
  void download(const std::string& file, int64_t done, int64_t total) override;
  bool proceed() override;

 private:
  bool visible_;
  std::optional<ProgressBar> bar_;
  /// The file that is being downloaded, and how much of it has come.
  std::string file_;
  int64_t kilobytes_ = 0;
};

}  // namespace temper::apps
