// The binary versions of CIFAR-10 and CIFAR-100: records of label bytes and 3×32×32 pixels.
#include <temper/data/source.h>

#include <ATen/ATen.h>

#include <sstream>

namespace temper::data {
namespace {

struct CifarLayout {
  const char* folder;
  std::vector<const char*> train_files;
  const char* test_file;
  const char* names_file;
  int64_t classes;
  int64_t label_bytes;  // the last is the fine label
  const char* usual_names = "";
};

class Cifar : public Source {
 public:
  using Options = NoOptions;

  explicit Cifar(CifarLayout layout) : layout_(std::move(layout)) {}

  std::optional<io::Path> locate(const io::Path& path) const override {
    for (const auto& folder : {path, path / layout_.folder}) {
      if (exists(folder / layout_.train_files.front()) || exists(folder / layout_.test_file))
        return folder;
    }
    return std::nullopt;
  }

  std::string layout() const override {
    return c10::str(layout_.train_files.front(), " or ", layout_.test_file, ", perhaps in ",
                    layout_.folder);
  }

  std::optional<Dataset> read(const io::Path& folder, Split split) const override {
    const auto files = split == Split::train ? layout_.train_files : std::vector{layout_.test_file};
    if (std::ranges::none_of(files, [&](const char* file) { return exists(folder / file); }))
      return std::nullopt;
    const int64_t record = layout_.label_bytes + int64_t{3} * 32 * 32;
    std::string bytes;
    for (const char* file : files) {
      bytes = bytes.empty() ? io::read_file(folder / file)
                            : std::move(bytes) + io::read_file(folder / file);
      if (std::ssize(bytes) % record != 0) {
        refuse((folder / file).string(), ": its size is no multiple of CIFAR-", layout_.classes,
               "'s ", record, "-byte record; it may be cut short");
      }
    }
    const auto records =
        at::from_blob(bytes.data(), {std::ssize(bytes) / record, record}, at::kByte);
    return Dataset{records.slice(1, layout_.label_bytes)
                       .unflatten(1, {3, 32, 32})
                       .clone(at::MemoryFormat::Contiguous),
                   records.select(1, layout_.label_bytes - 1).to(at::kLong), class_names(folder)};
  }

  std::optional<Split> split_of(const std::string& file) const override {
    if (std::ranges::count(layout_.train_files, file) > 0) return Split::train;
    return file == layout_.test_file ? std::optional(Split::test) : std::nullopt;
  }

 private:
  std::vector<std::string> class_names(const io::Path& folder) const {
    const auto file = folder / layout_.names_file;
    std::istringstream words(exists(file) ? io::read_file(file) : layout_.usual_names);
    std::vector<std::string> names(layout_.classes);
    for (size_t label = 0; label < names.size(); ++label) {
      if (!(words >> names[label])) names[label] = std::to_string(label);
    }
    return names;
  }

  CifarLayout layout_;
};

struct Cifar10 : Cifar {
  explicit Cifar10(Options /*options*/)
      : Cifar({"cifar-10-batches-bin",
               {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
                "data_batch_5.bin"},
               "test_batch.bin",
               "batches.meta.txt",
               10,
               1,
               "airplane automobile bird cat deer dog frog horse ship truck"}) {}
};

struct Cifar100 : Cifar {
  explicit Cifar100(Options /*options*/)
      : Cifar({"cifar-100-binary", {"train.bin"}, "test.bin", "fine_label_names.txt", 100, 2}) {}
};

const bool kCifar10Added = sources().add<Cifar10>("cifar10", "CIFAR-10, binary version");
const bool kCifar100Added = sources().add<Cifar100>("cifar100", "CIFAR-100, binary version");

}  // namespace
}  // namespace temper::data
