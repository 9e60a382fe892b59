#pragma once

#include <temper/core/error.h>
#include <temper/core/options.h>
#include <temper/core/text.h>

#include <map>
#include <memory>

namespace temper {

/// What recipes, weights and reports call a model, a defense or a dataset that a program has given,
/// and that no registry has.
inline constexpr const char* kGiven = "given";

/// Refuses a second component of one name: at once, or when the plugin that brings it has loaded.
void refuse_clash(const std::string& kind, const std::string& name);

/// Components of one kind, by name. Each is a `Product` built from its options and `Context`.
template <class Product, class... Context>
class Registry {
 public:
  /// A component's options, starting at their defaults, and the way to build it from them.
  struct Blueprint {
    Fields fields;
    std::function<std::shared_ptr<Product>(const Context&...)> build;
  };

  /// The options that an evaluation gives a component where the user has not. It is told those that
  /// the user has given.
  using EvaluationDefaults = std::function<Options(const Options& given, const Context&...)>;

  explicit Registry(std::string kind) : kind_(std::move(kind)) {}

  /// Registers `Component(context..., Component::Options)`. The result lets a static hold the call.
  template <class Component>
  bool add(const std::string& name, std::string summary, EvaluationDefaults defaults = {}) {
    const auto draft = [] {
      auto options = std::make_shared<typename Component::Options>();
      Blueprint blueprint{{}, [options](const Context&... context) {
                            auto made = std::make_shared<Component>(context..., *options);
                            if constexpr (requires { made->identify_by(key_of(*options)); })
                              made->identify_by(key_of(*options));
                            return made;
                          }};
      options->visit(blueprint.fields);
      return blueprint;
    };
    if (!entries_.emplace(plain_name(name), Entry{std::move(summary), draft, std::move(defaults)})
             .second)
      refuse_clash(kind_, name);
    return true;
  }

  Blueprint find(const std::string& name, const Options& options = {}) const {
    auto blueprint = entry(name).draft();
    blueprint.fields.assign(options, name);
    return blueprint;
  }
  Options evaluation_defaults(const std::string& name, const Options& given,
                              const Context&... context) const {
    return entry(name).defaults ? entry(name).defaults(given, context...) : Options();
  }

  bool contains(const std::string& name) const { return entries_.contains(plain_name(name)); }
  const std::string& kind() const { return kind_; }
  const std::string& summary(const std::string& name) const { return entry(name).summary; }

  std::vector<std::string> names() const {
    std::vector<std::string> result;
    result.reserve(entries_.size());
    for (const auto& item : entries_) result.push_back(item.first);
    return result;
  }

 private:
  struct Entry {
    std::string summary;
    std::function<Blueprint()> draft;
    EvaluationDefaults defaults;
  };

  const Entry& entry(const std::string& name) const {
    const auto found = entries_.find(plain_name(name));
    if (found == entries_.end())
      refuse("unknown ", kind_, " '", name, "'; ", suggest(name, names()));
    return found->second;
  }

  std::string kind_;
  std::map<std::string, Entry> entries_;
};

}  // namespace temper
