#include <temper/core/error.h>
#include <temper/core/notice.h>
#include <temper/report/run_report.h>
#include <temper/store/evaluation_folder.h>
#include <temper/store/migrate.h>
#include <temper/store/run_folder.h>
#include <temper/store/state_file.h>
#include <temper/train/recipe_text.h>

#include <fmt/format.h>

namespace temper::store {

std::string stored_text(const train::Recipe& recipe) {
  return "# Written by train-robust in format 2, with every default filled in.\n" +
         recipe_text(recipe, /*with_internal=*/true);
}

bool is_stored_recipe(std::string_view text) {
  return text.starts_with("# Written by train-robust");
}

std::string RunFolder::state_to_resume(Existing existing) const {
  if (exists(recipe()) && !is_stored_recipe(io::read_file(recipe()))) {
    refuse(recipe().string(),
           " was not written by a run, which would replace it; choose another output");
  }
  if (existing == Existing::overwrite) return {};
  const bool has_state = exists(state()) || exists(previous_state());
  if (existing == Existing::resume && has_state) {
    // A crash may have come after the old state was moved aside.
    auto bytes = io::read_file(exists(state()) ? state() : previous_state());
    if (bytes.empty()) checked_state(bytes);
    return bytes;
  }
  const bool has_weights = exists(best()) || exists(last());
  if (existing == Existing::resume && has_weights) {
    refuse(root.string(), " holds results but no ", state().filename().string(),
           " to resume from; choose another output, or pass --overwrite");
  }
  if (existing == Existing::refuse && (has_weights || has_state || exists(metrics()))) {
    refuse(root.string(),
           " holds a run already; pass --resume to go on with it or --overwrite to replace it, or "
           "--set output=FOLDER");
  }
  return {};
}

Checkpoint RunFolder::checked_state(std::string_view bytes) const {
  std::string fault;
  try {
    return parse_state(bytes,
                       exists(state()) || !exists(previous_state()) ? state() : previous_state());
  } catch (const InputError& error) {
    fault = error.what();
  }
  Checkpoint before;
  try {
    before = parse_state(io::read_file(previous_state()), previous_state());
  } catch (const InputError&) {
    refuse(fault,
           "; there is no sound state before it, so restore a copy, or start a new run from the "
           "weights with model.weights");
  }
  refuse(fault, "; the state before it, after ", before.history.epochs.size(), " epochs and ",
         before.steps, " steps, is sound: move ", state().string(),
         " away, and --resume goes on from that");
}

void RunFolder::write_state(const Checkpoint& checkpoint) const {
  io::write_atomically(state(), state_bytes(checkpoint), previous_state());
}

void RunFolder::write_log(const train::Run& run) const {
  io::write_atomically(metrics(), report::metrics_lines(run.history));
  if (!run.history.epochs.empty())
    io::write_event_file(events(run.history), report::scalars_of(run.history));
  io::write_atomically(report(), report::page(run, data_read));
}

void RunFolder::write_devices(const std::string& earlier, size_t from_epoch,
                              const std::string& version, const std::string& precision,
                              const std::vector<eval::RankRecord>& ranks) const {
  report::Json line{
      {"format", 1}, {"from_epoch", from_epoch}, {"version", version}, {"precision", precision}};
  for (const auto& rank : ranks) line["ranks"].push_back(report::as_json(rank));
  io::write_atomically(devices(), earlier + line.dump() + "\n");
}

io::Path RunFolder::events(const History& history) const {
  if (auto begun = events_of_format_1(root); !begun.empty()) return begun;
  return root / fmt::format("events.out.tfevents.{:.6f}.temper", history.epochs.front().ended);
}

void RunFolder::clear() const {
  for (const auto& file : std::filesystem::directory_iterator(root)) {
    if (file.path().filename().string().starts_with("events.out.tfevents.") &&
        file.path().extension() == ".temper")
      remove(file);
  }
  for (const auto& file :
       {best(), last(), defense(), metrics(), devices(), report(), previous_state(), state()})
    remove(file);
  set_aside(evaluation());
}

}  // namespace temper::store
