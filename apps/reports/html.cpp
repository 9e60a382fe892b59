#include <temper/apps/reports/html.h>

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

namespace temper::apps::html {
namespace {

constexpr const char* kStyle = R"(
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2330; max-width: 52rem; margin: 2rem auto; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin-top: 2rem }
table { border-collapse: collapse } th, td { padding: .25rem .8rem; text-align: right; border-bottom: 1px solid #dde1e8 }
th:first-child, td:first-child { text-align: left; overflow-wrap: anywhere }
pre { background: #f4f5f8; padding: 1rem; overflow-x: auto }
svg { width: 100%; max-width: 40rem; font-size: 13px } svg line { stroke: #dde1e8 } svg polyline { fill: none; stroke-width: 2 }
dl { display: grid; grid-template-columns: auto 1fr; gap: 0 1rem } dt { color: #5b6575 } dd { margin: 0; overflow-wrap: anywhere }
.warning { background: #fdf3e3; border-left: 4px solid #d0601a; padding: .5rem .8rem }
.bars { width: 100% } .bars td + td { width: 75%; text-align: left; font-size: 13px; line-height: 1.1 }
.bars i { display: inline-block; height: .7rem; background: currentColor }
.example { display: inline-flex; gap: .3rem; margin: 0 1rem 1rem 0 } figure { margin: 0; width: 7.7rem; font-size: 13px; overflow-wrap: anywhere }
img { width: 100%; image-rendering: pixelated } details { margin-top: 2rem }
.s0 { color: #2563b8 } .s1 { color: #d0601a }
)";

}  // namespace

double tick_spacing(double span) {
  const double power = std::pow(10, std::floor(std::log10(span / 5)));
  for (const double factor : {1, 2, 5}) {
    if (span / (factor * power) <= 6) return factor * power;
  }
  return 10 * power;
}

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

std::string table(const std::vector<std::vector<std::string>>& rows) {
  std::string html = "<table>";
  for (const auto& row : rows) {
    html += "\n<tr>";
    for (const auto& cell : row) html += (&row == &rows.front() ? "<th>" : "<td>") + escape(cell);
  }
  return html + "</table>\n";
}

std::string line_chart(const std::string& x_label, const std::string& y_label, double top,
                       const std::vector<Series>& lines) {
  double right = 0;
  for (const auto& line : lines) {
    for (const auto& point : line.points) right = std::max(right, point.first);
  }
  if (right <= 0 || top <= 0) return {};
  const auto across = [&](double x) { return 60 + 560 * x / right; };
  const auto down = [&](double y) { return 260 - 230 * y / top; };
  const auto label = [](double x, double y, const char* anchor, const std::string& text) {
    return fmt::format("<text x={:.1f} y={:.1f} text-anchor={} fill=currentColor>{}</text>", x, y,
                       anchor, escape(text));
  };
  std::string svg = label(340, 300, "middle", x_label) + label(10, 14, "start", y_label);
  for (int tick = 0; tick * tick_spacing(top) <= top * 1.001; ++tick) {
    const double y = tick * tick_spacing(top);
    svg += fmt::format("<line x1=60 x2=620 y1={0:.1f} y2={0:.1f} />", down(y)) +
           label(52, down(y) + 4, "end", fmt::format("{:g}", y));
  }
  const double spacing =
      right == std::floor(right) ? std::max(1.0, tick_spacing(right)) : tick_spacing(right);
  for (int tick = 0; tick * spacing <= right * 1.001; ++tick) {
    svg += label(across(tick * spacing), 280, "middle", fmt::format("{:g}", tick * spacing));
  }
  for (size_t i = 0; i < lines.size(); ++i) {
    std::string path;
    svg += fmt::format("\n<g class=s{}>", i) +
           label(620 - 110.0 * static_cast<double>(lines.size() - 1 - i), 14, "end", lines[i].name);
    for (const auto& [x, y] : lines[i].points) {
      path += fmt::format("{:.1f},{:.1f} ", across(x), down(y));
      svg +=
          fmt::format("<circle cx={:.1f} cy={:.1f} r=3 fill=currentColor />", across(x), down(y));
    }
    svg += "<polyline stroke=currentColor points='" + path + "' /></g>";
  }
  return "<svg viewBox='0 0 640 310' role=img>" + svg + "</svg>\n";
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

}  // namespace temper::apps::html
