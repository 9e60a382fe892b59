#include <temper/apps/reports/run_report.h>
#include <temper/apps/runs/run_folder.h>
#include <temper/core/error.h>
#include <temper/core/notice.h>

#include <fmt/format.h>

namespace temper::apps {
namespace {

constexpr const char* kRecipeHeading = "# Written by train-robust, with every default filled in.";

}  // namespace

std::string RunFolder::state_to_resume(Existing existing) const {
  if (exists(recipe()) && !io::read_file(recipe()).starts_with(kRecipeHeading)) {
    refuse(recipe().string(),
           " was not written by a run, which would replace it; choose another output");
  }
  if (existing == Existing::overwrite) return {};
  const bool has_state = exists(state()) || exists(previous_state());
  if (existing == Existing::resume && has_state) {
    // A crash may have come after the old state was moved aside.
    auto bytes = io::read_file(exists(state()) ? state() : previous_state());
    if (bytes.empty()) parse_state(bytes);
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

Checkpoint RunFolder::parse_state(std::string_view bytes) const {
  std::string fault;
  try {
    return Checkpoint::parse(
        bytes, exists(state()) || !exists(previous_state()) ? state() : previous_state());
  } catch (const InputError& error) {
    fault = error.what();
  }
  Checkpoint before;
  try {
    before = Checkpoint::parse(io::read_file(previous_state()), previous_state());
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
  io::write_atomically(state(), checkpoint.bytes(), previous_state());
}

void RunFolder::write_log(const Recipe& resolved, const History& history,
                          const io::OrderedJson& final_report) const {
  io::write_atomically(metrics(), history.metrics());
  if (!history.epochs.empty()) io::write_event_file(events(history), history.scalars());
  io::write_atomically(report(), report_page(resolved, history, data_read, final_report));
}

void RunFolder::write_recipe(const std::string& text) const {
  io::write_atomically(recipe(), kRecipeHeading + ("\n" + text));
}

io::Path RunFolder::events(const History& history) const {
  auto of_format_1 = root / "events.out.tfevents.0.temper";
  if (exists(of_format_1)) return of_format_1;
  return root / fmt::format("events.out.tfevents.{:.6f}.temper", history.epochs.front().ended);
}

void RunFolder::set_evaluation_aside() const {
  io::Path aside;
  for (int number = 2; aside.empty() || exists(aside); ++number)
    aside = c10::str(evaluation().string(), "-", number);
  {
    const io::FolderLock unused(evaluation());  // refuses one that is still running
  }
  std::filesystem::rename(evaluation(), aside);
  notice(c10::str(evaluation().string(), " held another evaluation, which is now in ",
                  aside.string()));
}

void RunFolder::clear() const {
  for (const auto& file : std::filesystem::directory_iterator(root)) {
    if (file.path().filename().string().starts_with("events.out.tfevents.") &&
        file.path().extension() == ".temper")
      remove(file);
  }
  for (const auto& file :
       {best(), last(), metrics(), devices(), report(), previous_state(), state()})
    remove(file);
}

}  // namespace temper::apps
