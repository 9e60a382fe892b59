#pragma once

#include <temper/eval/output_folder.h>
#include <temper/eval/samples.h>

namespace temper::eval {

/// What a report says of the model, the data and the settings. `precision` is its flag's word.
Json describe(const Subject& subject, const Samples& samples, const Settings& settings,
              const std::string& precision = "fp32", bool transfer = false);

struct Output {
  io::Path root;
  cli::Existing existing = cli::Existing::refuse;
  Saving saving = {};
};

/// Takes a job from its start, or from what the folder holds, to the written report, which every
/// rank gets. Throws cli::Stopped, after saving, if a signal asks for it.
Json judge_into(const Output& output, Job job, const Json& description,
                const std::shared_ptr<dist::Group>& group);

/// Whether that folder holds an evaluation, finished or not, of just this.
bool holds_evaluation(const Output& output, const Json& description);

}  // namespace temper::eval
