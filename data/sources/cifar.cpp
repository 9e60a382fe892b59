// CIFAR-10 and CIFAR-100, in their binary and Python versions, unpacked or not.
#include <temper/data/source.h>
#include <temper/data/sources/cifar_batch.h>
#include <temper/data/sources/numbered_classes.h>
#include <temper/io/formats/members.h>

#include <ATen/ATen.h>

#include <sstream>

namespace temper::data {
namespace {

struct CifarVersion {
  const char* folder;
  const char* archive;
  std::vector<std::string> train_files;
  std::string test_file;
  std::string names_file;
  /// 0 in the Python version.
  int64_t label_bytes;

  bool is_batch(const std::string& file) const {
    return file == test_file || std::ranges::count(train_files, file) > 0;
  }

  /// `place` is a folder or an archive.
  bool is_at(const io::Path& place) const {
    if (!is_directory(place))
      return io::has_member(place, [&](const std::string& file) { return is_batch(file); });
    return is_regular_file(place / train_files.front()) || is_regular_file(place / test_file);
  }
};

io::Tensors read_files(const io::Path& place, const std::vector<std::string>& names) {
  if (!is_directory(place))
    return io::read_members(
        place, [&](const std::string& file) { return std::ranges::count(names, file) > 0; });
  io::Tensors files;
  for (const auto& name : names) {
    if (!exists(place / name)) continue;
    files[name] = io::map_file(place / name);
    io::check_fits_in_memory((place / name).string(), static_cast<double>(files[name].numel()));
  }
  return files;
}

class Cifar : public Source {
 public:
  using Options = NoOptions;

  Cifar(int64_t classes, std::array<CifarVersion, 2> versions, const char* md5,
        const char* usual_names = "")
      : classes_(classes), versions_(std::move(versions)), md5_(md5), usual_names_(usual_names) {}

  std::optional<io::Path> locate(const io::Path& path) const override {
    for (const auto& version : versions_) {
      for (const auto& folder : {path, path / version.folder}) {
        if (is_directory(folder) && version.is_at(folder)) return folder;
      }
    }
    for (const auto& version : versions_) {
      if (is_regular_file(path / version.archive)) return path / version.archive;
    }
    return std::nullopt;
  }

  bool is_whole_dataset(const io::Path& file) const override {
    return std::ranges::any_of(versions_, [&](const CifarVersion& version) {
      return file.filename() == version.archive || version.is_at(file);
    });
  }

  std::string layout() const override {
    const auto& [binary, python] = versions_;
    return c10::str(binary.train_files.front(), " or ", binary.test_file, ", perhaps in ",
                    binary.folder, ", or ", python.folder, ", or ", python.archive);
  }

  std::optional<Dataset> read(const io::Path& place, Split split) const override {
    const auto& version = versions_[0].is_at(place) ? versions_[0] : versions_[1];
    return read_batches(
        place, version,
        split == Split::train ? version.train_files : std::vector{version.test_file});
  }

  std::optional<Dataset> read_named(const io::Path& /*folder*/, Split /*split*/,
                                    const io::Path& file) const override {
    const std::string name = file.filename();
    return read_batches(absolute(file).parent_path(),
                        versions_[versions_[0].is_batch(name) ? 0 : 1], {name});
  }

  std::optional<Split> split_of(const std::string& file) const override {
    for (const auto& version : versions_) {
      if (version.is_batch(file)) return file == version.test_file ? Split::test : Split::train;
    }
    return std::nullopt;
  }

  std::vector<Download> downloads() const override {
    const std::string archive = versions_[1].archive;
    return {{{"https://www.cs.toronto.edu/~kriz/" + archive}, archive, md5_}};
  }

 private:
  std::optional<Dataset> read_batches(const io::Path& place, const CifarVersion& version,
                                      const std::vector<std::string>& batches) const {
    auto wanted = batches;
    wanted.push_back(version.names_file);
    auto files = read_files(place, wanted);
    const auto names = files.extract(version.names_file);
    if (files.empty()) return std::nullopt;
    std::vector<at::Tensor> pixels;
    std::vector<at::Tensor> labels;
    std::vector<std::string> origins;
    for (const auto& file : batches) {
      const auto where = (place / file).string();
      if (!files.contains(file)) refuse(where, " is missing");
      const auto batch = version.label_bytes > 0
                             ? parse_binary_batch(files[file], version.label_bytes, where)
                             : parse_python_batch(files[file], where);
      pixels.push_back(batch.fetch(0, batch.size()));
      labels.push_back(batch.labels);
      origins.push_back(where);
    }
    Dataset dataset{at::cat(pixels), at::cat(labels),
                    class_names(version, names ? names.mapped() : at::Tensor(), place)};
    dataset.origins = origins;
    return dataset;
  }

  std::vector<std::string> class_names(const CifarVersion& version, const at::Tensor& file,
                                       const io::Path& place) const {
    std::vector<std::string> names;
    if (file.defined() && version.label_bytes == 0) {
      names = parse_python_names(file, (place / version.names_file).string());
    } else {
      std::istringstream words(
          file.defined()
              ? std::string(static_cast<const char*>(file.const_data_ptr()), file.nbytes())
              : usual_names_);
      names.assign(std::istream_iterator<std::string>(words), {});
    }
    add_numbered_classes(names, classes_);
    names.resize(classes_);
    return names;
  }

  int64_t classes_;
  /// The binary one first.
  std::array<CifarVersion, 2> versions_;
  std::string md5_;
  std::string usual_names_;
};

std::vector<std::string> five_batches(const char* ending) {
  std::vector<std::string> files;
  for (const char* number : {"1", "2", "3", "4", "5"})
    files.push_back(c10::str("data_batch_", number, ending));
  return files;
}

// The addresses and checksums are those in torchvision.
struct Cifar10 : Cifar {
  explicit Cifar10(Options /*options*/)
      : Cifar(10,
              {{{"cifar-10-batches-bin", "cifar-10-binary.tar.gz", five_batches(".bin"),
                 "test_batch.bin", "batches.meta.txt", 1},
                {"cifar-10-batches-py", "cifar-10-python.tar.gz", five_batches(""), "test_batch",
                 "batches.meta", 0}}},
              "c58f30108f718f92721af3b95e74349a",
              "airplane automobile bird cat deer dog frog horse ship truck") {}
};

struct Cifar100 : Cifar {
  explicit Cifar100(Options /*options*/)
      : Cifar(100,
              {{{"cifar-100-binary",
                 "cifar-100-binary.tar.gz",
                 {"train.bin"},
                 "test.bin",
                 "fine_label_names.txt",
                 2},
                {"cifar-100-python", "cifar-100-python.tar.gz", {"train"}, "test", "meta", 0}}},
              "eb9058c3a382ffc7106e4002c42a8d85") {}
};

const bool kCifar10Added = sources().add<Cifar10>("cifar10", "CIFAR-10");
const bool kCifar100Added = sources().add<Cifar100>("cifar100", "CIFAR-100");

}  // namespace
}  // namespace temper::data
