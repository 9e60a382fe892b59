#include <temper/dist/c10d/backends.h>

#include <c10/util/env.h>
#include <torch/csrc/distributed/c10d/PrefixStore.hpp>
#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

namespace temper::dist {

BackendPointer gloo_backend(const BackendSetting& setting, const std::string& address) {
  using Gloo = c10d::ProcessGroupGloo;
  const auto options = Gloo::Options::create(setting.timeout);
  const auto names = c10::utils::get_env("GLOO_SOCKET_IFNAME").value_or("");
  options->devices = {names.empty()
                          ? Gloo::createDeviceForHostname(address)
                          : Gloo::createDeviceForInterface(names.substr(0, names.find(',')))};
  return c10::make_intrusive<Gloo>(c10::make_intrusive<c10d::PrefixStore>("gloo", setting.store),
                                   setting.rank, setting.size, options);
}

}  // namespace temper::dist
