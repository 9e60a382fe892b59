#include <temper/apps/process/terminal.h>
#include <temper/apps/reports/html.h>
#include <temper/apps/reports/run_report.h>
#include <temper/apps/reports/tables.h>
#include <temper/train/alarms.h>

#include <fmt/format.h>

namespace temper::apps {
namespace {

std::string results_title(const Recipe& recipe, const History& history) {
  return fmt::format("Test set: {} images, {}", history.last_test.front().samples,
                     recipe.threat().text());
}

Rows result_rows(const Recipe& recipe, const History& history) {
  Rows rows{{"weights", "epoch", "clean", recipe.validating_attack_name()}};
  const auto add = [&](const char* name, int64_t epoch, const eval::Accuracy& score) {
    rows.push_back(
        {name, std::to_string(epoch), percent(score.clean_share()), percent(score.robust_share())});
  };
  add("best", history.best_epoch, history.best_test.front());
  add("last", std::ssize(history.epochs), history.last_test.front());
  return rows;
}

}  // namespace

std::string epoch_line(const Recipe& recipe, const History& history, int64_t images) {
  const auto& [loss, seconds, validation, terms, ended] = history.epochs.back();
  auto line =
      fmt::format("epoch {}/{}  loss {:.4f}", history.epochs.size(), recipe.schedule.epochs, loss);
  for (const auto& [name, mean] : terms) line += fmt::format("  {} {:.4f}", printable(name), mean);
  line += fmt::format("  {:.0f} img/s  {}", static_cast<double>(images) / seconds,
                      duration_text(seconds));
  for (size_t rank = 0; rank < validation.size(); ++rank) {
    line += validation.size() > 1 ? fmt::format("\n  rank {}", rank) : "";
    line += fmt::format("  clean {}  {} {}", percent(validation[rank].clean_share()),
                        recipe.validating_attack_name(), percent(validation[rank].robust_share()));
    if (rank == 0 && history.best_epoch == std::ssize(history.epochs)) line += "  best";
  }
  return line + "\n";
}

std::string results_table(const Recipe& recipe, const History& history) {
  if (history.last_test.empty()) return {};
  return results_title(recipe, history) + "\n" + text_table(result_rows(recipe, history));
}

std::string report_page(const Recipe& recipe, const History& history, const std::string& data_read,
                        const io::OrderedJson& final_report) {
  std::string body =
      fmt::format("<p>{} of {} epochs.</p>\n", history.epochs.size(), recipe.schedule.epochs);
  for (const train::Alarm& alarm : alarms_in(history, recipe))
    body += "<p class=warning>Warning: " + html::escape(alarm.text) + ".</p>\n";
  if (const auto warning = constant_model_warning(history);
      !warning.empty() && training_is_over(history, recipe))
    body += "<p class=warning>Warning: " + html::escape(warning) + ".</p>\n";
  if (!history.last_test.empty()) {
    body += "<h2>" + html::escape(results_title(recipe, history)) + "</h2>" +
            html::table(result_rows(recipe, history));
    body +=
        final_report.is_null()
            ? "<p>This attack gives an upper bound on robust accuracy, not a figure to publish; "
              "eval-robust gives that.</p>\n"
            : fmt::format(
                  "<p><a href=evaluation/report.html>{}</a>: <b>{}</b> of {} images, with the "
                  "best weights.</p>\n",
                  html::escape(final_report["attack"].get<std::string>()),
                  percent(final_report["robust_accuracy"]), final_report["samples"].dump());
  }

  html::Series clean{"clean", {}};
  html::Series robust{recipe.validating_attack_name(), {}};
  html::Series losses{"", {}};
  double highest_loss = 0;
  for (size_t i = 0; i < history.epochs.size(); ++i) {
    const auto& [loss, seconds, validation, terms, ended] = history.epochs[i];
    if (std::isfinite(loss)) {
      losses.points.emplace_back(i + 1, loss);
      highest_loss = std::max(highest_loss, loss);
    }
    if (validation.empty()) continue;
    clean.points.emplace_back(i + 1, 100 * validation.front().clean_share());
    robust.points.emplace_back(i + 1, 100 * validation.front().robust_share());
  }
  body += "<h2>Training</h2>" +
          html::line_chart("epoch", "validation accuracy, %", 100, {clean, robust}) +
          html::line_chart("epoch", "training loss", highest_loss * 1.1, {losses});
  body += "<h2>Data</h2><pre>" + html::escape(data_read) + "</pre>\n";
  body += "<h2>Recipe</h2><pre>" + html::escape(recipe_text(recipe)) + "</pre>\n";
  return html::page(fmt::format("{}, {} on {}", recipe.defense.name, recipe.arch, recipe.data.name),
                    body);
}

}  // namespace temper::apps
