#include <temper/core/error.h>
#include <temper/store/numbered_folder.h>

namespace temper::store {
namespace {

/// It says what a folder's results are of, since "exp-2" may be the second of "exp" or a name
/// itself.
constexpr const char* kSourceFile = ".source";

}  // namespace

NumberedFolder::NumberedFolder(const io::Path& parent, const io::Path& source, Existing existing,
                               bool may_create) {
  const auto own = proximate(weakly_canonical(absolute(source)));
  const std::string name = weakly_canonical(absolute(source)).stem();
  const auto numbered = [&](int64_t number) {
    return parent / (number == 1 ? name : c10::str(name, "-", number));
  };
  bool is_uncertain = false;
  for (int64_t number = 1; existing != Existing::refuse && exists(numbered(number)); ++number) {
    const auto mark = numbered(number) / kSourceFile;
    const io::Path other = exists(mark) ? io::read_file(mark) : "";
    // A resume compares all else, so the source may have moved.
    if (!other.empty() &&
        (existing == Existing::resume ? other.stem() != own.stem() : other != own))
      continue;
    path_ = numbered(number);
    is_uncertain = other.empty() && number > 1;
  }
  if (is_uncertain && existing == Existing::overwrite)
    refuse(path_.string(), " does not say whether it is of ", source.string(),
           "; to overwrite a folder, name it as the output");
  std::error_code error;
  for (int64_t number = 1; path_.empty(); ++number) {
    if (exists(numbered(number))) continue;
    is_new_ = may_create && create_directories(numbered(number), error);
    if (error) refuse("cannot create ", numbered(number).string(), ": ", error.message());
    if (is_new_ || !may_create) path_ = numbered(number);
  }
  if (is_new_) io::write_atomically(path_ / kSourceFile, own.string());
}

NumberedFolder::~NumberedFolder() {
  std::error_code gone;
  if (!is_new_ || std::ranges::distance(std::filesystem::directory_iterator(path_, gone)) > 1)
    return;
  remove_all(path_, gone);
  remove(path_.parent_path(), gone);  // only if that is empty too
}

}  // namespace temper::store
