#include <temper/io/weights.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <c10/util/env.h>
#include <zlib.h>

namespace temper::test {
namespace {

std::string with_header(const std::string& header) {
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{header.size()});
  return std::string(length.begin(), length.end()) + header;
}

/// Under a cap of 2 GB and 20 s of processor time, which ends the program with a signal.
void check_refuses(const Project& project, const Words& arguments, const std::string& cause) {
  const Words capped{"prlimit",      "--data=2000000000", "--cpu=20", program("eval-robust"),
                     "--device=cpu", "--no-normalize"};
  const auto outcome = run(capped + arguments, project.path(), {{"OMP_NUM_THREADS", "1"}});
  CHECK(outcome.exit_code == 2);
  CHECK_THAT(outcome.err, has(cause));
}

}  // namespace

TEST_CASE("a file past a limit is refused within a cap on memory and time") {
  if (c10::utils::has_env("ASAN_OPTIONS")) SKIP("ASan reserves more memory than the cap");
  const Project project;
  const auto check_model = [&](const std::string& bytes, const std::string& cause) {
    check_refuses(project, {project.write("model", bytes), "--data=stripes"}, cause);
  };
  check_model(with_header("{\"a\":" + std::string(10'000'000, '[')), "64 levels");
  check_model(with_header("{\"a\":[" + std::string(20'000'000, ',')), "5 million values");
  check_model(
      with_header(R"({"a":{"dtype":"F32","shape":[4000000000,4000000000],"data_offsets":[0,0]}})"),
      "shape");
  const auto legacy = io::read_file(source("tests/fixtures/checkpoints/legacy.pt")).substr(0, 15);
  check_model(legacy + std::string(6'000'000, 'N'), "5 million objects");

  const auto small = keyed_model({"wrn-10-1", 3, 1, 8, 8});
  auto huge = small->spec();
  huge.arch = "wrn-100-30";
  io::save_model(project / "huge", huge, small->state(), {});
  check_refuses(project, {"huge", "--data=stripes"}, "far more weights than this file");

  io::save_model(project / "small", *small);
  const auto check_images = [&](const std::string& bytes, const std::string& cause) {
    project.write("stripes/t10k-images-idx3-ubyte", bytes);
    check_refuses(project, {"small", "--data=stripes"}, cause);
  };
  check_images(std::string{0, 0, 8, 3} + std::string(12, '\x7f'), "GB of memory");

  // Thirty small images by its header, and then 3 GB of zeros.
  const auto gzipped = [&](const std::string& bytes) {
    gzFile file = gzopen((project / "packed").c_str(), "wb");
    gzwrite(file, bytes.data(), bytes.size());
    gzclose(file);
    return project.read("packed");
  };
  auto bomb = gzipped(idx_file(at::zeros({30, 8, 8})));
  for (const auto zeros = gzipped(std::string(3'000'000, '\0')); bomb.size() < 1000 * zeros.size();)
    bomb += zeros;
  check_images(bomb, "another number of bytes follows");
}

}  // namespace temper::test
