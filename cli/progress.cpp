#include <temper/cli/progress.h>

#include <fmt/format.h>
#include <unistd.h>

#include <iostream>

namespace temper::cli {
namespace {

// The cursor returns to the line's start, so that a notice replaces the bar, and wrapping is off
// meanwhile, so that a narrow terminal does not scroll.
constexpr const char* kRedraw = "\r\033[K\033[?7l{}\033[?7h\r";

}  // namespace

std::string duration_text(double seconds) {
  if (seconds < 100) return fmt::format("{:.0f} s", seconds);
  return seconds < 6000 ? fmt::format("{:.0f} min", seconds / 60)
                        : fmt::format("{:.1f} h", seconds / 3600);
}

ProgressBar::ProgressBar(bool visible, std::string title, int64_t done, int64_t total,
                         int64_t later)
    : visible_(visible),
      on_terminal_(isatty(STDERR_FILENO) != 0),
      title_(std::move(title)),
      first_(done),
      done_(done),
      total_(total),
      later_(later) {}

ProgressBar::~ProgressBar() {
  if (visible_ && on_terminal_) std::cerr << "\r\033[K";
}

void ProgressBar::advance(int64_t images, const std::function<std::string()>& detail) {
  using namespace std::chrono_literals;
  done_ += images;
  const auto now = Clock::now();
  if (!visible_ || done_ == first_ || now - drawn_ < (on_terminal_ ? 250ms : 30s)) return;
  drawn_ = now;
  const double rate =
      static_cast<double>(done_ - first_) / std::chrono::duration<double>(now - started_).count();
  const auto line = fmt::format(
      "{} [{:<16}] {:3}%  {:.{}f} img/s  {} left  {}", title_,
      std::string(16 * done_ / total_, '#'), 100 * done_ / total_, rate, rate < 10 ? 1 : 0,
      duration_text(static_cast<double>(total_ - done_ + later_) / rate), detail ? detail() : "");
  std::cerr << (on_terminal_ ? fmt::format(kRedraw, line) : line + "\n");
}

}  // namespace temper::cli
