#pragma once

#include <temper/apps/commands/evaluate_model.h>

/// Evaluations that are made of others, each in a folder inside theirs.
namespace temper::apps {

struct Part {
  std::string name;
  Arguments arguments;
};

/// One for each norm of a list, or for each pair of a transfer matrix, and otherwise none. It
/// refuses what it can before any of them has run.
std::vector<Part> parts_of(const Arguments& arguments);

/// Returns the report on rank 0, and null on the others.
io::OrderedJson evaluate_parts(Evaluator& evaluator, const Arguments& arguments,
                               std::vector<Part> parts);

}  // namespace temper::apps
