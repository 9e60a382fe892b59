// A dataset whose address and checksum are options, so that the tests can serve it themselves.
#include <temper/core/plugin.h>
#include <temper/data/source.h>

#include <ATen/ATen.h>

namespace temper::test {
namespace {

class Served : public data::Source {
 public:
  struct Options {
    std::string url;
    std::string md5;
    void visit(Fields& field) {
      field("url", url, "of the one file");
      field("md5", md5, "its checksum");
    }
  };

  explicit Served(Options options) : options_(std::move(options)) {}

  std::optional<io::Path> locate(const io::Path& path) const override {
    return exists(path / kFile) ? std::optional(path) : std::nullopt;
  }
  std::string layout() const override { return kFile; }
  std::vector<data::Download> downloads() const override {
    return {{{options_.url}, kFile, options_.md5}};
  }

  std::optional<data::Dataset> read(const io::Path& folder, data::Split /*split*/) const override {
    auto bytes = io::read_file(folder / kFile);
    const auto pixels = at::from_blob(bytes.data(), {std::ssize(bytes) / 64, 1, 8, 8}, at::kByte);
    return data::Dataset{pixels.clone(), at::arange(pixels.size(0)) % 2, {"even", "odd"}};
  }

 private:
  static constexpr const char* kFile = "served/pixels";
  Options options_;
};

}  // namespace
}  // namespace temper::test

TEMPER_PLUGIN() { temper::data::sources().add<temper::test::Served>("served", "for the tests"); }
