#include <temper/core/error.h>
#include <temper/io/formats/mat.h>

#include <ATen/ATen.h>
#include <zlib.h>

#include <cstring>
#include <numeric>

namespace temper::io {
namespace {

/// Takes one data element after another, as in MathWorks' "MAT-File Format".
class MatElements {
 public:
  static constexpr uint32_t kMatrix = 14;
  static constexpr uint32_t kCompressed = 15;

  MatElements(std::string_view bytes, const std::string& where) : rest_(bytes), where_(where) {}

  bool empty() const { return rest_.empty(); }

  /// Reads the next element's type and bytes.
  std::pair<uint32_t, std::string_view> next() {
    const uint32_t type = word();
    if (const uint32_t small = type >> 16; small > 0)
      return {type & 0xFFFF, take(4).substr(0, small)};
    const uint32_t size = word();
    const auto content = take(size);
    if (type != kCompressed) rest_.remove_prefix(std::min<size_t>(-size % 8, rest_.size()));
    return {type, content};
  }

  at::Tensor next_numbers() {
    static const std::map<uint32_t, at::ScalarType> types{
        {1, at::kChar},   {2, at::kByte},  {3, at::kShort},  {4, at::kUInt16}, {5, at::kInt},
        {6, at::kUInt32}, {7, at::kFloat}, {9, at::kDouble}, {12, at::kLong}};
    const auto [type, content] = next();
    demand(types.contains(type) && content.size() % c10::elementSize(types.at(type)) == 0);
    const auto count = static_cast<int64_t>(content.size() / c10::elementSize(types.at(type)));
    auto numbers = at::empty({count}, types.at(type));
    std::ranges::copy(content, static_cast<char*>(numbers.data_ptr()));
    return numbers;
  }

  /// Inflates a compressed element, which holds exactly one element.
  std::string unpacked(std::string_view packed) const {
    const auto inflate_into = [&](std::string& bytes) {
      uLongf size = bytes.size();
      return uncompress(reinterpret_cast<Bytef*>(bytes.data()), &size,
                        reinterpret_cast<const Bytef*>(packed.data()), packed.size());
    };
    std::string bytes(8, '\0');
    inflate_into(bytes);
    const size_t size = size_t{8} + MatElements(std::string_view(bytes).substr(4), where_).word();
    constexpr size_t kBestDeflateRatio = 1032;
    demand(size <= kBestDeflateRatio * packed.size());
    check_fits_in_memory(where_, 3.0 * static_cast<double>(size));
    bytes.resize(size);
    demand(inflate_into(bytes) == Z_OK);
    return bytes;
  }

  void demand(bool holds) const {
    if (!holds) refuse(where_, ": this MATLAB file is cut short or damaged");
  }

 private:
  std::string_view take(size_t count) {
    demand(count <= rest_.size());
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  uint32_t word() {
    uint32_t value = 0;
    std::memcpy(&value, take(4).data(), 4);
    return value;
  }

  std::string_view rest_;
  const std::string& where_;
};

void add_matrix(MatElements parts, Tensors& arrays) {
  const auto flags = parts.next().second;
  parts.demand(flags.size() == 8);
  constexpr char kFirstNumericClass = 6;
  constexpr char kComplex = 8;
  if (flags[0] < kFirstNumericClass || (flags[1] & kComplex) != 0) return;
  const auto listed = parts.next_numbers().to(at::kLong).flip(0);
  const std::string name(parts.next().second);
  const auto values = parts.next_numbers();
  parts.demand(listed.numel() <= 8 && listed.ge(0).all().item<bool>() &&
               listed.to(at::kDouble).prod().eq(values.numel()).item<bool>());
  if (values.numel() == 0) return;
  std::vector<int64_t> axes(listed.numel());
  std::iota(axes.rbegin(), axes.rend(), 0);
  arrays[name] =
      values.view(at::IntArrayRef(listed.const_data_ptr<int64_t>(), axes.size())).permute(axes);
}

}  // namespace

Tensors parse_mat(std::string_view bytes, const std::string& where) {
  using namespace std::string_view_literals;
  constexpr size_t kHeader = 128;
  if (bytes.size() < kHeader || bytes.substr(kHeader - 4, 4) != "\0\1IM"sv)
    refuse(where, " is not a little-endian MATLAB file of version 5 to 7");
  Tensors arrays;
  for (MatElements file(bytes.substr(kHeader), where); !file.empty();) {
    auto [type, content] = file.next();
    const auto inner = type == MatElements::kCompressed ? file.unpacked(content) : "";
    if (!inner.empty()) std::tie(type, content) = MatElements(inner, where).next();
    if (type == MatElements::kMatrix) add_matrix({content, where}, arrays);
  }
  return arrays;
}

}  // namespace temper::io
