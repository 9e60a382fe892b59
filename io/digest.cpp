#include <temper/io/digest.h>

#include <c10/util/Exception.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <algorithm>
#include <memory>
#include <vector>

namespace temper::io {

namespace {

std::string digest_by(const EVP_MD* method, const std::function<void(const PartTaker&)>& produce) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  TORCH_CHECK(EVP_DigestInit(state.get(), method) == 1, "OpenSSL lacks a digest");
  produce([&](std::string_view part) { EVP_DigestUpdate(state.get(), part.data(), part.size()); });
  std::vector<unsigned char> digest(EVP_MD_size(method));
  EVP_DigestFinal(state.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

}  // namespace

std::string sha256(std::initializer_list<std::string_view> parts) {
  return sha256_of([&](const PartTaker& take) { std::ranges::for_each(parts, take); });
}

std::string sha256_of(const std::function<void(const PartTaker&)>& produce) {
  return digest_by(EVP_sha256(), produce);
}
std::string md5(std::string_view bytes) {
  return digest_by(EVP_md5(), [&](const PartTaker& take) { take(bytes); });
}

std::string base64(std::string_view bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

}  // namespace temper::io
