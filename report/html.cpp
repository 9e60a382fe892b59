#include <temper/report/html.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace temper::report::html {
namespace {

constexpr const char* kStyle = R"(
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
table { border-collapse: collapse } th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #dde1e8 }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere }
pre { background: #f4f5f8; padding: 1rem; overflow-x: auto }
svg { width: 100%; height: auto; max-width: 34rem }
dl { display: grid; grid-template-columns: auto 1fr; gap: 0 1rem } dt { color: #5b6575 } dd { margin: 0; overflow-wrap: anywhere }
.warning { background: #fdf3e3; border-left: 4px solid #d0601a; padding: .5rem .8rem }
.bars { width: 100% } .bars td + td { width: 75%; text-align: left; font-size: 13px; line-height: 1.1 }
.bars i { display: inline-block; height: .7rem; background: currentColor }
.example { display: inline-flex; gap: .3rem; margin: 0 1rem 1rem 0 } figure { margin: 0; width: 7.7rem; font-size: 13px; overflow-wrap: anywhere }
img { width: 100%; image-rendering: pixelated } details { margin-top: 2rem }
.s0 { color: #2563b8 } .s1 { color: #d0601a }
)";

}  // namespace

std::string warnings(const std::vector<std::string>& texts) {
  std::string html;
  for (const auto& text : texts) html += "<p class=warning>Warning: " + escape(text) + "</p>\n";
  return html;
}

std::string escape(std::string_view text) {
  std::string safe;
  for (const char letter : text) {
    const bool special = std::string_view("&<>\"'").find(letter) != std::string_view::npos;
    safe += special ? fmt::format("&#{};", int{letter}) : std::string(1, letter);
  }
  return safe;
}

std::string page(const std::string& title, const std::string& html) {
  return fmt::format(
      "<!doctype html>\n<html lang=en><meta charset=utf-8>"
      "<meta name=viewport content='width=device-width, initial-scale=1'>\n"
      "<title>{0}</title><style>{1}</style>\n<h1>{0}</h1>\n{2}</html>\n",
      escape(title), kStyle, html);
}

std::string bar_chart(const std::vector<std::string>& legend, const std::vector<Bars>& groups) {
  std::string html = "<table class=bars><tr><td><td>";
  for (size_t i = 0; i < legend.size(); ++i)
    html += fmt::format("<span class=s{}>■ {}</span> ", i, escape(legend[i]));
  for (const auto& [name, shares] : groups) {
    html += "\n<tr><td>" + escape(name) + "<td>";
    for (size_t i = 0; i < shares.size(); ++i) {
      html += fmt::format("<div class=s{}><i style='width: {:.1f}%'></i> {:.1f}%</div>", i,
                          85 * shares[i], 100 * shares[i]);
    }
  }
  return html + "</table>\n";
}

}  // namespace temper::report::html
