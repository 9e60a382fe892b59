#include <temper/apps/commands/listing.h>
#include <temper/data/source.h>
#include <temper/data/transforms/transform.h>
#include <temper/defenses/defense.h>
#include <temper/eval/plan.h>
#include <temper/nn/models/model.h>

#include <fmt/format.h>

namespace temper::apps {

std::string describe(const std::string& name, const std::string& summary, const Fields& options) {
  auto text = fmt::format("  {}: {}\n", name, summary);
  for (const Field& field : options.list()) {
    if (field.is_internal) continue;
    const auto usual = field.value().value_or("").text();
    const auto* choice = std::get_if<Choice>(&field.target);
    text +=
        fmt::format("    {:<27} {}{}\n", usual.empty() ? field.name : field.name + " = " + usual,
                    field.help, choice ? ": " + join(choice->names) : "");
  }
  return text;
}

std::string listing(bool for_evaluation) {
  std::string attacks = "attacks\n";
  for (const auto& name : attacks::attacks().names()) {
    attacks += describe(name, attacks::attacks().summary(name),
                        (for_evaluation ? eval::for_evaluation(name, Threat::linf(0))
                                        : attacks::attacks().find(name))
                            .fields);
  }
  return listing(nn::models()) + listing(norms()) + attacks + "\n" + listing(defenses::defenses()) +
         listing(data::sources()) + listing(data::transforms());
}

}  // namespace temper::apps
