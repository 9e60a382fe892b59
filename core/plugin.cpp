#include <temper/core/plugin.h>
#include <temper/core/registry.h>

#include <dlfcn.h>
#include <elf.h>

#include <cstring>
#include <fstream>
#include <mutex>
#include <set>
#include <sstream>

namespace temper {
namespace {

/// Set while a plugin loads. An exception from its static initialisers would end the process.
thread_local std::vector<std::string>* plugin_clashes = nullptr;

/// Reads the file as bytes, because loading a library for another version may crash.
void check_plugin_fits(const std::filesystem::path& file) {
  if (!is_regular_file(file)) refuse("the plugin ", file.string(), " does not exist");
  std::ostringstream content;
  content << std::ifstream(file, std::ios::binary).rdbuf();
  const auto bytes = std::move(content).str();
  Elf64_Ehdr header{};
  if (bytes.size() < sizeof header || !bytes.starts_with(ELFMAG))
    refuse("the plugin ", file.string(), " is not a shared library that can be read");
  std::memcpy(&header, bytes.data(), sizeof header);
  if (header.e_shoff > bytes.size()) refuse("the plugin ", file.string(), " is cut short");

  const auto start = bytes.find(TEMPER_PLUGIN_MARK_START);
  if (start == std::string::npos)
    refuse(file.string(), " is not a plugin: its source has no TEMPER_PLUGIN()");
  const std::string mark = bytes.c_str() + start;
  if (mark == TEMPER_PLUGIN_MARK) return;
  const auto version = [](const std::string& of) { return of.substr(of.find("Temper"), 100); };
  refuse("the plugin ", file.string(), " was built for ", version(mark), ", but this is ",
         version(TEMPER_PLUGIN_MARK), "; build it again");
}

}  // namespace

void refuse_clash(const std::string& kind, const std::string& name) {
  if (!plugin_clashes) refuse("the ", kind, " '", name, "' is registered twice");
  plugin_clashes->push_back(c10::str("the ", kind, " '", name, "'"));
}

void load_plugin(const std::filesystem::path& file) {
  static std::mutex mutex;
  static std::set<void*> loaded;
  const std::scoped_lock lock(mutex);
  check_plugin_fits(file);
  std::vector<std::string> clashes;
  const std::unique_ptr<void, void (*)(void*)> collecting(
      plugin_clashes = &clashes, [](void* /*clashes*/) { plugin_clashes = nullptr; });
  // Never closed: the registries hold its code.
  void* library = dlopen(absolute(file).c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = library ? dlsym(library, "temper_plugin_register") : nullptr;
  if (!entry) refuse("the plugin ", file.string(), " cannot be loaded: ", dlerror());
  if (loaded.contains(library)) return;
  reinterpret_cast<void (*)()>(entry)();
  if (!clashes.empty()) {
    refuse("the plugin ", file.string(), " adds ", join(clashes, " and "),
           ", which Temper or another plugin has already; give it another name");
  }
  loaded.insert(library);
}

}  // namespace temper
