#include <temper/io/formats/json.h>
#include <temper/io/weights.h>
#include <temper/store/migrate.h>
#include <temper/store/state_file.h>

namespace temper::store {
namespace {

using train::Checkpoint;
using train::History;
using train::Scores;

constexpr int kStateFormat = 2;

io::OrderedJson stored(const Scores& scores) {
  auto list = io::OrderedJson::array();
  for (const auto& score : scores) {
    list.push_back({score.samples, score.correct, score.robust});
    if (score.constant) list.back().push_back(true);
  }
  return list;
}

Scores restored(const io::OrderedJson& list) {
  Scores scores;
  for (const auto& counts : list)
    scores.push_back({counts.at(0), counts.at(1), counts.at(2), counts.size() > 3});
  return scores;
}

/// JSON has no NaN, which an fp16 overflow can leave.
double number_or_nan(const io::OrderedJson& value) {
  return value.is_null() ? NAN : value.get<double>();
}

std::string history_text(const History& history) {
  const auto& [epochs, best_epoch, best_test, last_test, test_fingerprint, signature] = history;
  io::OrderedJson whole{{"epochs", io::OrderedJson::array()},
                        {"best_epoch", best_epoch},
                        {"best_test", stored(best_test)},
                        {"last_test", stored(last_test)},
                        {"test_data", test_fingerprint},
                        {"signature",
                         {{"training_files", signature.training_files},
                          {"test_files", signature.test_files},
                          {"structure", signature.structure},
                          {"logits", signature.logits},
                          {"loss", signature.loss},
                          {"conditions", signature.conditions}}}};
  for (const auto& record : epochs) {
    whole["epochs"].push_back({{"train_loss", record.train_loss},
                               {"seconds", record.seconds},
                               {"validation", stored(record.validation)},
                               {"terms", record.terms},
                               {"ended", record.ended}});
  }
  return whole.dump();
}

History parse_history(const std::string& text) {
  const auto whole = io::OrderedJson::parse(text);
  History history{{},
                  whole.at("best_epoch"),
                  restored(whole.at("best_test")),
                  restored(whole.at("last_test")),
                  whole.at("test_data")};
  if (const auto own = whole.find("signature"); own != whole.end()) {
    history.signature = {own->at("training_files"),
                         own->at("test_files"),
                         own->at("structure"),
                         own->at("logits").get<std::vector<double>>(),
                         own->at("loss").get<std::vector<double>>(),
                         own->at("conditions")};
  }
  for (const auto& record : whole.at("epochs")) {
    history.epochs.push_back({number_or_nan(record.at("train_loss")),
                              record.at("seconds"),
                              restored(record.at("validation")),
                              {},
                              record.at("ended")});
    for (const auto& [name, mean] : record.at("terms").items())
      history.epochs.back().terms[name] = number_or_nan(mean);
  }
  TORCH_CHECK(history.best_epoch >= 0 && history.best_epoch <= std::ssize(history.epochs),
              "its best epoch is not among its epochs");
  return history;
}

}  // namespace

std::string state_bytes(Checkpoint state) {
  const io::Json position{{"steps", state.steps},
                          {"seconds", state.seconds},
                          {"loss_scale", state.scaler.scale},
                          {"clean_steps", state.scaler.clean_steps}};
  io::Safetensors content{{{"losses", state.losses}},
                          {{io::kFormatKey, std::to_string(kStateFormat)},
                           {"recipe", state.recipe},
                           {"data", state.data_fingerprint},
                           {"history", history_text(state.history)},
                           {"position", position.dump()}}};
  if (!state.plans.hardware.empty())
    content.metadata["plans"] =
        io::Json{{"hardware", state.plans.hardware}, {"names", state.plans.names}}.dump();
  for (const auto& [prefix, part] : state.parts()) {
    for (const auto& [key, tensor] : *part) content.tensors[c10::str(prefix, "/", key)] = tensor;
  }
  return io::safetensors_bytes(io::sealed(content));
}

Checkpoint parse_state(std::string_view bytes, const io::Path& path) {
  auto content = io::parse_safetensors(bytes, path);
  const int format = io::check_format(content, kStateFormat, path);
  if (io::seal_is_broken(content))
    refuse(path.string(), " is damaged: it does not match its checksum");
  Checkpoint state{content.metadata["recipe"], content.metadata["data"]};
  try {
    if (format == 1) migrate_state(content);
    state.history = parse_history(content.metadata["history"]);
    const auto position = io::Json::parse(content.metadata["position"]);
    state.steps = position.at("steps");
    state.seconds = position.at("seconds");
    state.scaler = {position.at("loss_scale"), position.at("clean_steps")};
    if (content.metadata.contains("plans")) {
      const auto plans = io::Json::parse(content.metadata["plans"]);
      state.plans = {plans.at("hardware"), plans.at("names").get<kernels::PlanNames>()};
    }
    state.losses = content.tensors.at("losses");
  } catch (const std::exception& error) {
    refuse(path.string(), ": not a run's state, or a damaged one: ", error.what());
  }
  for (const auto& [key, tensor] : content.tensors) {
    for (const auto& [prefix, part] : state.parts()) {
      if (key.starts_with(prefix + "/")) (*part)[key.substr(prefix.size() + 1)] = tensor;
    }
  }
  return state;
}

}  // namespace temper::store
