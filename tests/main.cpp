#include <temper/dist/launch.h>
#include <temper/kernels/exact_floats.h>
#include <temper/tests/support/process.h>

#include <catch2/catch_session.hpp>

/// `tests --nproc N ARGS...` runs `tests ARGS...` on N ranks.
int main(int count, char** words) {  // NOLINT(bugprone-exception-escape)
  const temper::kernels::ExactFloats without_tf32;
  if (count < 3 || std::string_view(words[1]) != "--nproc")
    return Catch::Session().run(count, words);
  std::vector<std::string> command{temper::test::program("tests")};
  command.insert(command.end(), words + 3, words + count);
  return temper::dist::launch(std::stoi(words[2]), command);
}
