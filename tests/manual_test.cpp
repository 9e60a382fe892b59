#include <temper/io/formats/safetensors.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <regex>
#include <set>
#include <sstream>

namespace temper::test {
namespace {

/// What a reader has at hand, but small.
struct Reader : TempFolder {
  Reader() {
    write_small_cifar(*this, "datasets");
    create_directory_symlink(source("recipes"), *this / "recipes");

    io::write_safetensors(*this / "model.pt", {keyed_model({"wrn-10-1"})->state()});
    io::write_safetensors(*this / "Wong2020Fast.pt",
                          {keyed_model({"preact-resnet-raw-nobn-18"})->state()});
  }

  /// Saves a recipe, or runs a command of one of the two programs with flags that shorten it.
  void follow(const std::string& language, const std::string& line) {
    if (language == "toml") write("recipe.toml", recipe += line + "\n");
    std::smatch parts;
    if (language != "sh" ||
        !std::regex_match(line, parts,
                          std::regex("(?:\\./run )?((?:train|eval)-robust) ([^#]*).*")))
      return;
    std::string flags = parts[2];
    if (parts[1] == "eval-robust" && !flags.starts_with("--table")) {
      flags = std::regex_replace(flags, std::regex("--limit \\d+"), "") + " --limit 2";
    } else if (!flags.starts_with("--table")) {
      flags +=
          " --set model.arch=small-cnn-2 --set optimizer.epochs=1 --set data.limit=40 --set "
          "data.validation=0 --set evaluation.limit=4 --set distributed.backend=gloo";
    }
    const auto outcome =
        run({"sh", "-c", "exec \"$0\" " + flags, program(parts[1])}, path(), {{"HOME", path()}});
    INFO(line << "\n" << outcome.err);
    // A model of one step may well miss a threshold.
    CHECK((outcome.exit_code == 0 ||
           (outcome.exit_code == 3 && outcome.err.find("failed: ") != std::string::npos)));
    ++commands;
  }

  std::string recipe;
  int commands = 0;
};

}  // namespace

TEST_CASE("the commands and recipes in the manual run") {
  // The later pages use the recipe and the run of the first two.
  std::set<io::Path> rest(std::filesystem::directory_iterator(source("docs")), {});
  rest.erase(source("docs/recipes.md"));
  rest.erase(source("docs/python.md"));    // its recipe needs the Python package
  rest.erase(source("docs/tutorial.md"));  // .ci/tutorial.sh follows that one at full size
  std::vector pages{source("README.md"), source("docs/recipes.md")};
  std::ranges::copy_if(rest, std::back_inserter(pages),
                       [](const io::Path& file) { return file.extension() == ".md"; });

  Reader reader;
  for (const auto& page : pages) {
    std::istringstream text(io::read_file(page));
    std::string language;
    for (std::string line; std::getline(text, line);) {
      if (!line.starts_with("```")) {
        reader.follow(language, line);
      } else if (language = line.substr(3); language == "toml") {
        reader.recipe.clear();
      }
    }
  }
  CHECK(reader.commands >= 15);
}

}  // namespace temper::test
