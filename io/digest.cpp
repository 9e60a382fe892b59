#include <temper/io/digest.h>

#include <c10/util/Exception.h>
#include <fmt/ranges.h>
#include <openssl/evp.h>

#include <array>
#include <memory>

namespace temper::io {

std::string sha256(std::initializer_list<std::string_view> parts) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> state(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  TORCH_CHECK(EVP_DigestInit(state.get(), EVP_sha256()) == 1, "OpenSSL has no SHA-256");
  for (const auto part : parts) EVP_DigestUpdate(state.get(), part.data(), part.size());
  std::array<unsigned char, 32> digest{};
  EVP_DigestFinal(state.get(), digest.data(), nullptr);
  return fmt::format("{:02x}", fmt::join(digest, ""));
}

std::string base64(std::string_view bytes) {
  std::string text(bytes.size() / 3 * 4 + 5, '\0');
  text.resize(EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                              reinterpret_cast<const unsigned char*>(bytes.data()),
                              static_cast<int>(bytes.size())));
  return text;
}

}  // namespace temper::io
