
#include <temper/io/formats/json.h>
#include <temper/io/pytorch/program_model.h>
#include <temper/io/weights.h>
#include <temper/nn/interceptor.h>

#include <ATen/ATen.h>
#include <ATen/core/dispatch/Dispatcher.h>

namespace temper::io {
namespace {

constexpr int kWeightsFormat = 2;

bool is_counter(const std::string& key) { return key.ends_with("num_batches_tracked"); }

}  // namespace

void save_model(const Path& path, const nn::Model& model,
                const std::vector<std::string>& class_names) {
  save_model(path, model.spec(), model.state(), class_names);
}

void save_model(const Path& path, const nn::ModelSpec& spec, const Tensors& state,
                const std::vector<std::string>& class_names, const std::vector<double>& logits) {
  const auto text = [](const Json& value) {
    return value.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  Safetensors content{state,
                      {{kFormatKey, std::to_string(kWeightsFormat)},
                       {"arch", spec.arch},
                       {"classes", text(spec.classes)},
                       {"input", text({spec.channels, spec.height, spec.width})},
                       {"mean", text(spec.normalisation.mean)},
                       {"std", text(spec.normalisation.std)},
                       {"class_names", text(class_names)}}};
  if (!logits.empty()) content.metadata["logits"] = text(logits);
  if (spec.normalisation.per_image) content.metadata["per_image"] = "true";
  if (!spec.options.empty()) content.metadata["options"] = text(texts_of(spec.options));
  // libtorch's Module::to(dtype) converts integer buffers too.
  for (auto& [key, tensor] : content.tensors) {
    if (is_counter(key)) tensor = tensor.to(at::kLong);
  }
  write_safetensors(path, sealed(content));
}

LoadedModel load_model(const Path& path) { return load_model(read_safetensors(path), path); }

LoadedModel load_model(Safetensors content, const Path& path, const Loading& loading) {
  const int format = check_format(content, kWeightsFormat, path);
  if (seal_is_broken(content))
    refuse(path.string(),
           " does not match its checksum, so it is damaged; if you have changed it on purpose, "
           "remove 'crc32' from its metadata");
  if (format == 1) content.tensors = with_dotted_keys(content.tensors);
  nn::ModelSpec spec{.arch = content.metadata["arch"]};
  LoadedModel loaded;
  try {
    const auto value = [&](const char* key) {
      check_json_limits(content.metadata[key], path.string());
      return Json::parse(content.metadata[key]);
    };
    value("classes").get_to(spec.classes);
    std::tie(spec.channels, spec.height, spec.width) =
        value("input").get<std::tuple<int64_t, int64_t, int64_t>>();
    value("mean").get_to(spec.normalisation.mean);
    value("std").get_to(spec.normalisation.std);
    spec.normalisation.per_image = content.metadata.contains("per_image");
    if (content.metadata.contains("options")) {
      const auto texts = value("options").get<std::map<std::string, std::string>>();
      spec.options = {texts.begin(), texts.end()};
    }
    value("class_names").get_to(loaded.class_names);
    if (content.metadata.contains("logits")) value("logits").get_to(loaded.stated_logits);
  } catch (const Json::exception& error) {
    refuse(path.string(), ": the metadata is damaged: ", error.what());
  }
  const auto code = spec.arch == kPythonArch ? texts_of(spec.options)["code"] : "";
  if (loading.network && (spec.arch == kGiven || spec.arch == kPythonArch))
    std::tie(spec.arch, spec.options, spec.network) =
        std::tuple(kGiven, Options(), network_for(content.tensors, loading.network, spec.classes));
  if (spec.arch == kGiven && !spec.network)
    refuse(path.string(),
           " holds the weights of a model that a program has given; open it in Python with "
           "temper.load_model(path, model=YourModule()), or with the request's network in C++");
  if (!spec.network && !code.empty() && !loading.trust && code != loading.trusted_code) {
    refuse(path.string(), " needs the Python code ", code,
           ", which can do anything on this machine; allow it with --trust, model.trust or "
           "trust=True");
  }
  if (!spec.network && !nn::models().contains(nn::registered_name(spec.arch))) {
    refuse(path.string(), " holds a '", spec.arch,
           "', which is not built in; load its plugin with --plugin or 'plugins', or allow a run "
           "folder's own with --trust");
  }
  if (content.tensors.contains("program")) spec.program = content.tensors.at("program");
  spec.placement = loading.placement;
  if (nn::registered_name(spec.arch) == kScriptArch && !loading.trust) {
    refuse(path.string(),
           " holds TorchScript, a program that can do anything on this machine; if you trust it, "
           "say so with --trust or model.trust");
  }
  loaded.model = make_model_with(spec, content.tensors, path.string());
  loaded.model->eval();
  return loaded;
}

std::shared_ptr<nn::Model> make_model_for(const nn::ModelSpec& spec, const Tensors& tensors,
                                          const std::string& source) {
  constexpr int64_t kLargestSize = 1 << 20;
  for (const int64_t size : {spec.classes, spec.channels, spec.height, spec.width}) {
    if (size < 1 || size > kLargestSize)
      refuse(source, ": it has ", spec.classes, " classes for images of ",
             shape_text({spec.channels, spec.height, spec.width}),
             ", but each must lie between 1 and a million");
  }
  double allowed = 1e8;  // so that a mere mix-up is still named by its tensor
  for (const auto& item : tensors)
    allowed += 2.0 * static_cast<double>(item.second.storage().nbytes());
  std::shared_ptr<nn::Model> model;
  {
    const nn::Interceptor meter([&](const c10::OperatorHandle& op, nn::Interceptor::Stack& stack) {
      if (op.schema().name() == "aten::empty" && !spec.program.defined() && !spec.network) {
        double elements = 1;
        for (const int64_t size :
             (stack.end() - std::ssize(op.schema().arguments()))->toIntVector())
          elements *= static_cast<double>(size);
        allowed -= elements;
        if (allowed < 0)
          refuse(source, ": ", spec.arch, " with ", spec.classes,
                 " classes has far more weights than this file");
      }
      op.callBoxed(stack);
    });
    model = nn::make_model(spec);
  }
  return model;
}

std::shared_ptr<nn::Model> make_model_with(const nn::ModelSpec& spec, const Tensors& tensors,
                                           const std::string& source) {
  auto model = make_model_for(spec, tensors, source);
  load_state(*model, tensors, source);
  return model;
}

void load_state(nn::Model& model, const Tensors& tensors, const std::string& source) {
  const auto state = model.state();
  const auto saved = model.saved_keys();
  const auto needer = c10::str(model.spec().arch, " with ", model.spec().classes, " classes");
  for (const auto& [key, target] : state) {
    const auto found = tensors.find(key);
    if (found == tensors.end()) {
      if (!is_counter(key) && (saved.empty() || saved.contains(key)))
        refuse(source, ": '", key, "' is missing, but ", needer, " needs it");
    } else if (found->second.sizes() != target.sizes()) {
      refuse(source, ": '", key, "' is ", shape_text(found->second.sizes()), ", but ", needer,
             " needs ", shape_text(target.sizes()));
    }
  }
  for (const auto& item : tensors) {
    if (!state.contains(item.first) && !saved.contains(item.first))
      refuse(source, ": ", needer, " has no place for '", item.first, "'");
  }
  const at::NoGradGuard in_place;
  for (const auto& [key, tensor] : tensors) {
    if (state.contains(key)) state.at(key).copy_(tensor);
  }
}

std::shared_ptr<const nn::Network> network_for(const Tensors& tensors,
                                               const std::shared_ptr<const nn::Network>& given,
                                               int64_t classes) {
  const auto resized = given->with_classes(classes);
  const auto fits = [&](const auto& own) {
    return !tensors.contains(own.first) || tensors.at(own.first).sizes() == own.second.sizes();
  };
  return resized && (tensors.empty() || std::ranges::all_of(resized->state(), fits)) ? resized
                                                                                     : given;
}

Tensors with_dotted_keys(const Tensors& tensors) {
  Tensors dotted;
  for (const auto& [key, tensor] : tensors) dotted[join(split(key, '/'), ".")] = tensor;
  return dotted;
}

int check_format(const Safetensors& content, int known, const Path& path) {
  const auto found = content.metadata.find(kFormatKey);
  const auto version = found == content.metadata.end() ? std::nullopt : parse_number(found->second);
  if (!version)
    refuse(path.string(), ": not written by Temper: its metadata has no '", kFormatKey, "'");
  if (*version > known) {
    refuse(path.string(), ": format version ", *version, " is newer than this release's ", known,
           "; upgrade Temper");
  }
  return static_cast<int>(*version);
}

}  // namespace temper::io
