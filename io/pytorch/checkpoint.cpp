#include <temper/core/error.h>
#include <temper/io/pytorch/archive.h>
#include <temper/io/pytorch/checkpoint.h>
#include <temper/io/pytorch/pickle.h>

#include <ATen/ATen.h>

#include <set>

namespace temper::io {
namespace {

/// A storage is named by ("storage", its class, its key, its device, its size).
bool is_storage(const Pickled& object) {
  return object.kind == Pickled::Kind::persistent && !object.at(0).items.empty() &&
         object.at(0).at(0).text == "storage";
}

const std::string& key_of(const Pickled& storage) { return storage.at(0).at(2).text; }

at::ScalarType type_of(const Pickled& storage) {
  static const std::map<std::string, at::ScalarType> types{
      {"DoubleStorage", at::kDouble},     {"FloatStorage", at::kFloat}, {"HalfStorage", at::kHalf},
      {"BFloat16Storage", at::kBFloat16}, {"LongStorage", at::kLong},   {"IntStorage", at::kInt},
      {"ShortStorage", at::kShort},       {"CharStorage", at::kChar},   {"ByteStorage", at::kByte},
      {"UntypedStorage", at::kByte},      {"BoolStorage", at::kBool}};
  const auto& name = storage.at(0).at(1).text;
  const auto found = types.find(name.substr(name.rfind('.') + 1));
  TORCH_CHECK(found != types.end(), "it holds a ", name, ", which Temper does not read");
  return found->second;
}

std::vector<int64_t> integers_in(const Pickled& sequence) {
  std::vector<int64_t> numbers;
  numbers.reserve(sequence.items.size());
  for (const auto* item : sequence.items) numbers.push_back(item->integer());
  return numbers;
}

class SetFinder {
 public:
  using Storages = std::function<at::Tensor(const std::string& key)>;

  explicit SetFinder(Storages read) : read_(std::move(read)) {}

  void search(const Pickled& object, const std::string& where, int depth = 0) {
    constexpr int kDeepest = 6;
    if (depth > kDeepest || !seen_.insert(&object).second) return;
    Tensors tensors;
    if (auto whole = depth == 0 ? as_tensor(object) : at::Tensor(); whole.defined())
      sets[""][""] = whole;
    for (const auto& [key, value] : children(object)) {
      constexpr int64_t kMostVisits = 5'000'000;  // objects may share their members
      TORCH_CHECK(++visits_ <= kMostVisits, "it is beyond the limit of 5 million objects");
      if (key == "arch" && depth <= 1 && value->kind == Pickled::Kind::text)
        architecture = value->text.substr(0, 100);
      has_module = has_module || key == "_modules";
      if (key == "_modules" || key == "_parameters") continue;
      if (auto tensor = as_tensor(*value); tensor.defined()) {
        tensors[key] = std::move(tensor);
      } else {
        search(*value, where.empty() ? key : c10::str(where, ".", key), depth + 1);
      }
    }
    if (!tensors.empty()) sets[where] = std::move(tensors);
  }

  WeightSets sets;
  bool has_module = false;
  std::string architecture;

 private:
  static std::vector<std::pair<std::string, const Pickled*>> children(const Pickled& object) {
    std::vector<std::pair<std::string, const Pickled*>> found;
    const auto add = [&](const Pickled& key, const Pickled* value) {
      constexpr size_t kLongestKey = 1000;
      found.emplace_back(key.kind == Pickled::Kind::text ? key.text.substr(0, kLongestKey)
                                                         : std::to_string(key.number),
                         value);
    };
    for (const auto& [key, value] : object.entries) add(*key, value);
    if (object.state) {
      for (const auto& [key, value] : object.state->entries) add(*key, value);
    }
    if (object.calls("collections.OrderedDict") && !object.at(1).items.empty()) {  // from Python 2
      for (const auto* pair : object.at(1).at(0).items) add(pair->at(0), &pair->at(1));
    }
    if (object.kind != Pickled::Kind::sequence) return found;
    for (const auto* item : object.items) found.emplace_back(std::to_string(found.size()), item);
    return found;
  }

  /// Undefined if it is none.
  at::Tensor as_tensor(const Pickled& object) {
    const bool parameter = object.calls("torch._utils._rebuild_parameter") ||
                           object.calls("torch._utils._rebuild_parameter_with_state");
    const Pickled& call = parameter ? object.at(1).at(0) : object;
    if (!call.calls("torch._utils._rebuild_tensor_v2") &&
        !call.calls("torch._utils._rebuild_tensor"))
      return {};
    const Pickled& arguments = call.at(1);
    const Pickled& storage = arguments.at(0);
    auto& bytes = storages_[key_of(storage)];
    if (!bytes.defined()) bytes = read_(key_of(storage));
    return tensor_in(bytes, type_of(storage), integers_in(arguments.at(2)),
                     integers_in(arguments.at(3)), arguments.at(1).integer());
  }

  Storages read_;
  Tensors storages_;
  std::set<const Pickled*> seen_;
  int64_t visits_ = 0;
};

SetFinder sets_in(const Pickled& root, SetFinder::Storages read) {
  SetFinder finder(std::move(read));
  finder.search(root, "");
  return finder;
}

SetFinder parse_zip(std::string_view bytes, const Path& path) {
  const Archive archive(bytes, path);
  TORCH_CHECK(!archive.has("byteorder") || archive.text("byteorder") == "little",
              "it is big-endian");
  const auto pickle = archive.text("data.pkl");
  Unpickler reader(pickle);
  return sets_in(reader.next(),
                 [&](const std::string& key) { return archive.bytes("data/" + key); });
}

/// Three pickles of heading, the content, the storages' keys, and then each storage after its size.
SetFinder parse_legacy(std::string_view bytes) {
  Unpickler reader(bytes);
  for (int heading = 0; heading < 3; ++heading) reader.next();
  const Pickled& root = reader.next();
  std::map<std::string, size_t> widths;
  for (const Pickled& object : reader.objects()) {
    if (is_storage(object)) widths[key_of(object)] = c10::elementSize(type_of(object));
  }
  std::map<std::string, std::string_view> storages;
  for (const auto* key : reader.next().items) {
    storages[key->text] =
        reader.take(std::min<uint64_t>(reader.take_number(8), bytes.size()) * widths.at(key->text));
  }
  const auto read = [&](const std::string& key) {
    const auto raw = storages.at(key);
    return at::from_blob(const_cast<char*>(raw.data()), {std::ssize(raw)}, at::kByte).clone();
  };
  return sets_in(root, read);
}

/// Finds the sets of weights in a file. Only the returned finder's results may be used, since it
/// can read no more.
SetFinder search_file(std::string_view bytes, const Path& path) {
  try {
    return bytes.starts_with("PK") ? parse_zip(bytes, path) : parse_legacy(bytes);
  } catch (const InputError&) {
    throw;
  } catch (const std::exception& error) {
    refuse(path.string(), " is not a checkpoint that can be read: ", message_of(error));
  }
}

}  // namespace

WeightSets parse_checkpoint(std::string_view bytes, const Path& path, std::string* architecture) {
  auto found = search_file(bytes, path);
  if (architecture) *architecture = found.architecture;
  // An optimizer's state has tensors too, but under other names.
  std::erase_if(found.sets, [](const auto& set) {
    return std::ranges::none_of(set.second,
                                [](const auto& item) { return item.first.ends_with("weight"); });
  });
  if (found.sets.empty() && found.has_module) {
    refuse(path.string(),
           " is a whole pickled module, which only its own Python code can load; save "
           "model.state_dict() instead, or the result of torch.export");
  }
  if (found.sets.empty())
    refuse(path.string(), " holds no state dict: none of its tensors is named 'weight'");
  return std::move(found.sets);
}

Tensors parse_tensors(std::string_view bytes, const Path& path) {
  Tensors all;
  const auto found = search_file(bytes, path);
  for (const auto& [where, tensors] : found.sets) {
    for (const auto& [key, tensor] : tensors)
      all[where.empty() ? key : c10::str(where, ".", key)] = tensor;
  }
  if (all.empty())
    refuse(path.string(), " holds no tensors; save the images and labels with numpy.savez");
  return all;
}

}  // namespace temper::io
