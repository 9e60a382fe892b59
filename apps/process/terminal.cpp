#include <temper/apps/process/terminal.h>
#include <temper/dist/stop.h>
#include <temper/report/table.h>

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

namespace temper::apps {
namespace {

// The cursor returns to the line's start, so that a notice replaces the bar, and wrapping is off
// meanwhile, so that a narrow terminal does not scroll.
constexpr const char* kRedraw = "\r\033[K\033[?7l{}\033[?7h\r";

}  // namespace

ProgressBar::ProgressBar(std::string title, int64_t done, int64_t total, int64_t later,
                         const char* unit)
    : on_terminal_(isatty(STDERR_FILENO) != 0),
      title_(std::move(title)),
      first_(done),
      done_(done),
      total_(total),
      later_(later),
      unit_(unit) {}

ProgressBar::~ProgressBar() {
  if (on_terminal_) std::cerr << "\r\033[K";
}

void ProgressBar::advance(int64_t done, const std::function<std::string()>& detail) {
  using namespace std::chrono_literals;
  done_ = std::max(done_, done);
  const auto now = Clock::now();
  if (done_ == first_ || now - drawn_ < (on_terminal_ ? 250ms : 30s)) return;
  drawn_ = now;
  const double rate =
      static_cast<double>(done_ - first_) / std::chrono::duration<double>(now - started_).count();
  const auto line =
      fmt::format("{} [{:<16}] {:3}%  {:.{}f} {}/s  {} left  {}", title_,
                  std::string(std::min<int64_t>(16, 16 * done_ / total_), '#'),
                  100 * done_ / total_, rate, rate < 10 ? 1 : 0, unit_,
                  report::duration_text(static_cast<double>(total_ - done_ + later_) / rate),
                  detail ? detail() : "");
  std::cerr << (on_terminal_ ? fmt::format(kRedraw, line) : line + "\n");
}

void Terminal::announce(const std::string& text) {
  bar_.reset();
  if (visible_) std::cerr << text + "\n";
}

void Terminal::warn(const std::string& text) {
  if (visible_) std::cerr << "warning: " + text + "\n";
}

bool Terminal::proceed() { return !dist::stop_requested(); }

void Terminal::download(const std::string& file, int64_t done, int64_t total) {
  if (std::exchange(file_, file) != file || done / 1000 < kilobytes_) {
    bar_.reset();
    kilobytes_ = 0;
    std::cerr << "downloading " + file + "\n";
  }
  if (total >= 1000 && !bar_) bar_.emplace(file, 0, total / 1000, 0, "kB");
  if (bar_) bar_->advance(kilobytes_ = done / 1000);
}

}  // namespace temper::apps
