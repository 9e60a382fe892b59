#include <temper/core/error.h>
#include <temper/train/run_folder.h>

namespace temper::train {
namespace {

constexpr const char* kRecipeHeading = "# Written by train-robust, with every default filled in.";

}  // namespace

std::string RunFolder::state_to_resume(Existing existing) const {
  if (exists(recipe()) && !io::read_file(recipe()).starts_with(kRecipeHeading)) {
    refuse(recipe().string(),
           " was not written by a run, which would replace it; choose another output");
  }
  if (existing == Existing::overwrite) return {};
  if (existing == Existing::resume && exists(state())) {
    auto bytes = io::read_file(state());
    if (bytes.empty()) refuse(state().string(), " is empty; start again with --overwrite");
    return bytes;
  }
  const bool has_results = exists(best()) || exists(last()) || exists(metrics());
  if (existing == Existing::resume && has_results) {
    refuse(root.string(), " holds results but no ", state().filename().string(),
           " to resume from; choose another output, or pass --overwrite");
  }
  if (existing == Existing::refuse && (has_results || exists(state()))) {
    refuse(root.string(),
           " holds a run already; pass --resume to go on with it or --overwrite to replace it, or "
           "--set output=FOLDER");
  }
  return {};
}

void RunFolder::write_recipe(const std::string& text) const {
  io::write_atomically(recipe(), kRecipeHeading + ("\n" + text));
}

void RunFolder::clear() const {
  for (const auto& file : {best(), last(), metrics(), report(), state()}) remove(file);
}

}  // namespace temper::train
