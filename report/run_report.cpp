#include <temper/io/formats/json.h>
#include <temper/report/chart.h>
#include <temper/report/evaluation_report.h>
#include <temper/report/html.h>
#include <temper/report/run_report.h>
#include <temper/report/table.h>
#include <temper/train/alarms.h>
#include <temper/train/recipe_text.h>

#include <fmt/format.h>

namespace temper::report {
namespace {

io::OrderedJson shares(const eval::Accuracy& score) {
  return {{"clean_accuracy", score.clean_share()}, {"robust_accuracy", score.robust_share()}};
}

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
  return line;
}

std::string results_text(const train::Run& run) {
  if (run.history.last_test.empty()) return {};
  return Table{result_rows(run.recipe, run.history), 1, results_title(run.recipe, run.history)}.as(
             Format::text) +
         (run.final ? "\n" + results_text(*run.final) : "");
}

std::string page(const train::Run& run, const std::string& data_read) {
  const auto& [recipe, history] = std::tie(run.recipe, run.history);
  std::string body =
      fmt::format("<p>{} of {} epochs.</p>\n", history.epochs.size(), recipe.schedule.epochs);
  for (const train::Alarm& alarm : alarms_in(history, recipe))
    body += "<p class=warning>Warning: " + html::escape(alarm.text) + ".</p>\n";
  if (const auto warning = constant_model_warning(history);
      !warning.empty() && training_is_over(history, recipe))
    body += "<p class=warning>Warning: " + html::escape(warning) + ".</p>\n";
  if (!history.last_test.empty()) {
    body += "<h2>" + html::escape(results_title(recipe, history)) + "</h2>" +
            Table{result_rows(recipe, history)}.as(Format::html);
    body +=
        !run.final
            ? "<p>This attack gives an upper bound on robust accuracy, not a figure to publish; "
              "eval-robust gives that.</p>\n"
            : fmt::format(
                  "<p><a href=evaluation/report.html>{}</a>: <b>{}</b> of {} images, with the "
                  "best weights.</p>\n",
                  html::escape(run.final->attack), percent(run.final->robust_accuracy()),
                  run.final->clean.samples);
  }

  Line clean{"clean"};
  Line robust{recipe.validating_attack_name()};
  Line losses{""};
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
  const auto epochs = static_cast<double>(history.epochs.size());
  body += "<h2>Training</h2>" +
          chart({{"epoch", "validation accuracy (%)", epochs, 100, {clean, robust}, true}}) +
          chart({{"epoch", "training loss", epochs, highest_loss, {losses}, true}});
  body += "<h2>Data</h2><pre>" + html::escape(data_read) + "</pre>\n";
  body += "<h2>Recipe</h2><pre>" + html::escape(recipe_text(recipe)) + "</pre>\n";
  return html::page(fmt::format("{}, {} on {}", recipe.defense.name, recipe.arch, recipe.data.name),
                    body);
}

std::string metrics_lines(const History& history) {
  const auto& epochs = history.epochs;
  std::string lines;
  for (size_t i = 0; i < epochs.size(); ++i) {
    const auto& [loss, seconds, validation, terms, ended] = epochs[i];
    io::OrderedJson line{{"epoch", i + 1},
                         {"train_loss", loss},
                         {"clean_accuracy", nullptr},
                         {"robust_accuracy", nullptr},
                         {"seconds", seconds}};
    if (!validation.empty()) line.update(shares(validation.front()));
    if (validation.size() > 1) {
      for (const auto& score : validation) line["ranks"].push_back(shares(score));
    }
    if (!terms.empty()) line["terms"] = terms;
    lines += line.dump() + "\n";
  }
  return lines;
}

std::vector<io::Scalar> scalars_of(const History& history) {
  const auto& epochs = history.epochs;
  std::vector<io::Scalar> all;
  for (int64_t epoch = 1; epoch <= std::ssize(epochs); ++epoch) {
    const auto& record = epochs[epoch - 1];
    const auto add = [&](const std::string& tag, double value) {
      all.push_back({tag, epoch, value, record.ended});
    };
    add("train/loss", record.train_loss);
    add("train/seconds", record.seconds);
    for (const auto& [name, mean] : record.terms) add("terms/" + name, mean);
    if (record.validation.empty()) continue;
    add("validation/clean_accuracy", record.validation.front().clean_share());
    add("validation/robust_accuracy", record.validation.front().robust_share());
  }
  return all;
}

}  // namespace temper::report
