#include <temper/core/notice.h>
#include <temper/io/digest.h>
#include <temper/io/model_kind.h>
#include <temper/io/open_model.h>
#include <temper/io/pytorch/checkpoint.h>
#include <temper/io/pytorch/exported.h>
#include <temper/io/pytorch/program_checks.h>
#include <temper/io/pytorch/program_model.h>
#include <temper/io/pytorch/script.h>
#include <temper/io/pytorch/state_dict.h>
#include <temper/io/pytorch/unseen_layers.h>
#include <temper/io/weights.h>
#include <temper/kernels/exact_floats.h>
#include <temper/nn/behaviour.h>
#include <temper/nn/guard.h>

#include <ATen/ATen.h>
#include <fmt/ranges.h>

namespace temper::io {
namespace {

/// Refuses to go on without the package, or with an option that such a network would ignore.
void check_python_opens(const ModelRequest& request, const std::string& what, const char* package) {
  if (!python_networks().from_hub) {
    refuse(what, " is built by ", package,
           ", so it needs Temper's Python package: run python -m temper eval-robust with the "
           "same arguments");
  }
  if (request.built_in)
    refuse(what,
           " is a Python module; to train it, pass temper.load_model's result to temper.train");
  if (!request.arch.empty() || request.normalisation || !request.arch_options.empty())
    refuse(what, " brings its own architecture and normalisation, so leave those out");
}

OpenedModel open_from_hub(const ModelRequest& request, const at::Tensor& images) {
  const std::string name = request.path;
  check_python_opens(request, name, "timm or transformers");
  if (!request.zoo.empty() || !request.pick.empty())
    refuse(name, " is neither a zoo entry nor a file to pick from");
  return python_networks().from_hub(name.substr(name.find(':') + 1), images);
}

class Opener {
 public:
  Opener(const ModelRequest& request, const at::Tensor& images)
      : request_(request),
        file_(request.path.string()),
        images_(images),
        options_(images.options()),
        spec_{{}, 10, images.size(1), images.size(2), images.size(3)} {
    if (request.resize) std::tie(spec_.height, spec_.width) = std::tuple_cat(*request.resize);
  }

  OpenedModel open(std::string_view bytes) {
    const ModelKind kind = model_kind(bytes, file_);
    if (kind == ModelKind::checkpoint) {
      std::string stated;
      const auto weights = picked(parse_checkpoint(bytes, file_, &stated));
      if (request_.arch.empty() && request_.zoo.empty())
        check_stated_architecture(stated, file_, option("arch"));
      return as_its_statistics_show(weights);
    }
    const auto content =
        kind == ModelKind::safetensors ? parse_safetensors(bytes, file_) : Safetensors();
    if (kind == ModelKind::safetensors && !content.metadata.contains(kFormatKey))
      return as_its_statistics_show(picked({{"", content.tensors}}));
    refuse_if_given("pick", request_.pick, "holds one set of weights");
    if (kind == ModelKind::safetensors) return from_own(content);
    if (kind == ModelKind::exported) {
      const auto exported = parse_exported(bytes, file_, options_, request_.built_in);
      // More are not colours to repeat a grey image over, but the rows of channels-last images.
      if (exported.channels > 0 && exported.channels <= 4) spec_.channels = exported.channels;
      return from_program(bytes, kind, exported.classifier);
    }
    if (!request_.trust) {
      refuse(file_,
             " is TorchScript, a program that can do anything on this machine; if you trust it, "
             "say so with ",
             option("trust"));
    }
    const auto script = load_script(bytes, file_, options_);
    StateDict::tidy(script.network()->state())
        .read_sizes(spec_);  // it may want grey images in colour
    return from_program(bytes, kind,
                        request_.built_in ? script : for_any_batch_size(script, made_up_images()));
  }

 private:
  std::string option(const char* name) const { return request_.options + name; }

  void refuse_if_given(const char* name, const std::string& value, const char* why) const {
    if (!value.empty()) refuse(file_, " ", why, ", so ", option(name), " does not apply");
  }

  Tensors picked(const WeightSets& sets) const {
    auto wanted = request_.pick;
    if (wanted.empty() && !request_.zoo.empty()) wanted = zoo_entries(request_.zoo).front().pick;
    if (request_.pick.empty() && sets.size() == 1) return sets.begin()->second;
    // One of several networks in one state dict.
    Tensors part = sets.size() == 1 ? sets.begin()->second : Tensors();
    const auto others = StateDict::tidy(part).networks;
    if (std::ranges::count(others, request_.pick + ".") > 0) {
      std::erase_if(part, [&](const auto& item) {
        return !item.first.starts_with(request_.pick + ".") &&
               std::ranges::any_of(
                   others, [&](const auto& prefix) { return item.first.starts_with(prefix); });
      });
      return part;
    }
    if (!request_.zoo.empty() && wanted.empty() && sets.contains("state_dict"))
      wanted = "state_dict";
    std::vector<std::string> names;
    for (const auto& [name, tensors] : sets) {
      if (!wanted.empty() && (name == wanted || name == wanted + ".state_dict")) return tensors;
      names.push_back(name);
    }
    refuse(file_,
           wanted.empty() ? " holds several sets of weights"
                          : " has no set of weights '" + wanted + "'",
           "; choose one with ", option("pick"), ": ", join(names));
  }

  ZooEntry zoo_entry(const std::vector<std::string>& candidates) const {
    auto entries = zoo_entries(request_.zoo);
    const auto arch = entries.front().arch;
    std::erase_if(entries, [&](const ZooEntry& entry) {
      return entry.classes != spec_.classes || std::ranges::count(candidates, entry.arch) == 0;
    });
    if (entries.empty()) {
      refuse(file_, " holds ", candidates.empty() ? "an unknown network" : join(candidates, " or "),
             " with ", spec_.classes, " classes, which is not RobustBench's ", request_.zoo, " (",
             arch, ")");
    }
    const auto for_norm = std::ranges::find(entries, request_.norm, &ZooEntry::threat);
    if (for_norm != entries.end()) return *for_norm;
    if (std::ranges::count_if(
            entries, [](const ZooEntry& entry) { return entry.robust_accuracy.has_value(); }) > 1) {
      refuse("RobustBench has one ", request_.zoo,
             " for linf and one for l2; say which with --norm");
    }
    return entries.front();
  }

  nn::Normalisation normalisation(const std::optional<nn::Normalisation>& known) const {
    if (known && request_.normalisation)
      check_same_normalisation(*known, *request_.normalisation, file_, "it is given");
    if (known || request_.normalisation) return known ? *known : *request_.normalisation;
    refuse(file_, " does not say how its input is normalised; give ", option("mean"), " and ",
           option("std"), ", or ", option("zoo"),
           "; or, if it takes pixels in [0, 1] or normalises them itself, ", no_normalisation());
  }

  std::string no_normalisation() const {
    return "give " + (request_.options.starts_with("--") ? option("no-normalize")
                                                         : "a mean of 0 and a std of 1");
  }

  void check_arch(const std::string& arch) const {
    if (request_.arch.empty() || nn::tidy_arch(request_.arch) == arch) return;
    refuse(file_, " holds a ", arch, ", but ", option("arch"), " says ", request_.arch);
  }

  OpenedModel placed(const std::shared_ptr<nn::Model>& model) const {
    model->eval();
    model->to(options_.device());
    if (options_.dtype() != at::kFloat && !model->spec().program.defined())
      model->to(options_.dtype().toScalarType());
    return {model, model, model->spec()};
  }

  OpenedModel from_own(const Safetensors& content) const {
    refuse_if_given("zoo", request_.zoo, "was trained by Temper");
    const auto loaded = load_model(
        content, file_,
        {request_.trust, texts_of(request_.arch_options)["code"], options_, request_.network});
    check_arch(loaded.model->spec().arch);
    const auto& spec = loaded.model->spec();
    for (const auto& [name, value] : request_.arch_options) {
      const auto stated =
          nn::models().find(nn::registered_name(spec.arch), {{name, value}}).fields.values();
      if (spec.options.contains(name) && spec.options.at(name) == stated.at(name)) continue;
      refuse(file_, " was made with another value of 'model.", name, "' than ", value.text());
    }
    normalisation(loaded.model->spec().normalisation);
    auto opened = placed(loaded.model);
    opened.class_names = loaded.class_names;
    opened.stated_logits = loaded.stated_logits;
    if (spec.height != spec_.height || spec.width != spec_.width) {
      add_warning(c10::str(
          file_, " was trained on images of ", shape_text({spec.height, spec.width}), ", but gets ",
          shape_text({spec_.height, spec_.width}),
          request_.built_in ? "" : "; " + option("resize") + " scales them inside the model"));
    }
    return opened;
  }

  std::shared_ptr<nn::Model> filled(StateDict state) const try {
    auto model = make_model_for(spec_, state.weights, file_);
    const auto beside = state.drop_keys_beside(*model);
    load_state(*model, state.weights, file_);
    if (!state.skipped.empty())
      notice(c10::str(file_, ": skipping ", state.skipped.size(),
                      " unused keys: ", some_of(state.skipped, 3)));
    if (!beside.empty())
      add_warning(c10::str(file_, ": skipping ", beside.size(), " keys that are not a ", spec_.arch,
                           "'s: ", some_of(beside)));
    return model;
  } catch (const InputError& error) {
    refuse(error.what(), " on images of ", spec_.height, "×", spec_.width,
           "; give images of the model's size, or bring any other network in with torch.export");
  }

  static OpenedModel as_published(OpenedModel opened, const ZooEntry& entry) {
    opened.published = entry;
    if (entry.threat != "corruptions")
      std::tie(opened.norm, opened.eps) = std::tie(entry.threat, entry.eps);
    if (!entry.preprocess.empty()) opened.preprocessing = {{"preprocess", entry.preprocess}};
    return opened;
  }

  OpenedModel by_robustbench(const Tensors& tensors) {
    check_python_opens(request_, "RobustBench's " + request_.zoo, "the package robustbench");
    const auto entries = zoo_entries(request_.zoo);
    const auto [classifier, place] = python_networks().from_zoo(entries, tensors, images_);
    spec_.arch = entries.at(place).arch;
    spec_.classes = entries[place].classes;
    spec_.channels = 3;
    return as_published({classifier, nullptr, spec_}, entries[place]);
  }

  OpenedModel from_state_dict(const Tensors& tensors) {
    if (!request_.zoo.empty() && zoo_entries(request_.zoo).front().needs_python())
      return by_robustbench(tensors);
    auto state = StateDict::tidy(tensors);
    if (!state.networks.empty()) {
      for (auto& prefix : state.networks) prefix = prefix.substr(0, prefix.size() - 1);
      refuse(file_, " holds several networks; choose one with ", option("pick"), ": ",
             join(state.networks));
    }
    state.read_sizes(spec_);
    const auto candidates = state.architectures();
    std::optional<ZooEntry> entry;
    if (!request_.zoo.empty()) {
      entry = zoo_entry(candidates);
      check_arch(entry->arch);
      // As in RobustBench, constants in the file come before those in its code.
      if (!state.normalisation) state.normalisation = entry->normalisation;
    }
    if (entry || !request_.arch.empty()) {
      spec_.arch = entry ? entry->arch : request_.arch;
    } else if (candidates.size() == 1) {
      spec_.arch = candidates.front();
    } else if (candidates.empty()) {
      refuse(file_, " has keys such as '",
             state.weights.empty() ? "" : state.weights.begin()->first,
             "', which fit no built-in architecture; torch.export brings in any other");
    } else {
      refuse(file_, " could be ", join(candidates, " or "),
             ", whose shortcuts take the activated and the raw "
             "input; say which with ",
             option("arch"), " or ", option("zoo"));
    }
    spec_.normalisation = normalisation(state.normalisation);
    spec_.options = request_.arch_options;
    auto opened = placed(filled(state));
    return entry ? as_published(opened, *entry) : opened;
  }

  /// Keys show neither the activation nor whether max pooling follows a 3×3 stem.
  OpenedModel as_its_statistics_show(const Tensors& tensors) {
    auto opened = from_state_dict(tensors);
    if (!request_.zoo.empty()) return opened;
    auto images = images_.size(1) == 1 ? images_.expand({-1, spec_.channels, -1, -1}) : images_;
    if (request_.resize) images = at::upsample_bilinear2d(images, *request_.resize, false);
    if (request_.arch.empty() && spec_.family() == "cifar-resnet" &&
        opened.model->state().contains("layer4.0.conv1.weight")) {
      const auto plain =
          std::exchange(spec_.arch, "cifar-resnet-pool" + spec_.arch.substr(spec_.family().size()));
      const auto pooled = placed(filled(StateDict::tidy(tensors)));
      const auto pools = fits_better(pooled.classifier, opened.classifier, images);
      const auto doubt =
          c10::str(file_, " does not show whether max pooling follows its stem; say so with ",
                   option("arch"), " ", plain, " or ", spec_.arch);
      if (!pools && !request_.built_in) {
        check_activation(opened.classifier, images, file_);
        refuse(doubt);
      }
      if (!pools) add_warning(doubt + ", of which the first is trained");
      if (pools == true) opened = pooled;
    }
    check_activation(opened.classifier, images, file_);
    opened.has_unchecked_activation = images.std().item<double>() == 0;
    notice(c10::str(file_,
                    " does not show its activation, pooling or padding, so it is taken to have "
                    "those of the built-in ",
                    opened.spec.arch, "; if it has others, bring it in with torch.export"));
    return opened;
  }

  at::Tensor made_up_images() const {
    const std::array sizes{int64_t{2}, spec_.channels, spec_.height, spec_.width};
    return at::arange(c10::multiply_integers(sizes), options_).mul(0.37).frac().view(sizes);
  }

  at::Tensor logits_of(const nn::Classifier& model) const {
    const at::NoGradGuard only_values;
    const kernels::ExactFloats without_tf32;
    const nn::BnStateGuard in_eval_mode(model);
    try {
      return model(made_up_images());
    } catch (const InputError& error) {
      refuse(file_, ": ", error.what());
    } catch (const std::exception& error) {
      const auto message = message_of(error);  // TorchScript puts the cause last
      refuse(file_, " cannot take images of ",
             shape_text({spec_.channels, spec_.height, spec_.width}), ": ",
             message.substr(message.rfind('\n', message.size() - 2) + 1));
    }
  }

  OpenedModel built_in_twin(const Tensors& state, const at::Tensor& logits) {
    auto opened = from_state_dict(state);
    if (!logits_of(opened.classifier).allclose(logits, 1e-3, 1e-3)) {
      refuse(file_, " has the weights of a ", opened.spec.arch, ", but computes something else");
    }
    return opened;
  }

  OpenedModel with_own_graph(nn::ModelSpec spec) const {
    auto opened = placed(nn::make_model(spec));
    if (const auto seen = nn::behaviour_of(opened.classifier, made_up_images(), true);
        !seen.is_random && !seen.moves_statistics) {
      spec.options["thawed"] = true;
      opened = placed(nn::make_model(spec));
    }
    check_modes(opened.classifier, made_up_images(), file_);
    return opened;
  }

  OpenedModel from_program(std::string_view bytes, ModelKind kind, const nn::Classifier& program) {
    spec_.normalisation = normalisation(std::nullopt);
    logits_of(program);  // refuses images that it cannot take
    if (does_normalisation(program, made_up_images(), spec_.normalisation, file_,
                           no_normalisation()))
      spec_.normalisation = {};
    const auto stated = std::make_shared<nn::Normaliser>(spec_.normalisation, spec_.channels);
    stated->to(options_.device());
    const auto classifier = spec_.normalisation.mean.empty()
                                ? program
                                : program.after([stated](const at::Tensor& images) {
                                    // A program that is moved to another device does not take this
                                    // along.
                                    if (stated->buffers().front().device() != images.device())
                                      stated->to(images.device());
                                    return stated->forward(images);
                                  });
    const auto logits = logits_of(classifier);
    if (request_.built_in) {
      auto own = with_program(spec_, bytes, kind, options_);
      own.classes = logits.size(1);
      const bool named = !request_.zoo.empty() ||
                         (!request_.arch.empty() && nn::tidy_arch(request_.arch) != own.arch);
      // No built-in architecture has dropout.
      if (!named && nn::behaviour_of(classifier, made_up_images(), true).is_random)
        return with_own_graph(own);
      try {
        return built_in_twin(program.network()->state(), logits);
      } catch (const InputError&) {
        if (named) throw;
        spec_ = own;
        return with_own_graph(own);
      }
    }
    refuse_if_given("arch", request_.arch, "brings its own graph");
    refuse_if_given("zoo", request_.zoo, "brings its own graph");
    if (!request_.arch_options.empty())
      refuse(file_, " brings its own graph, which has no options");
    spec_.arch = kind == ModelKind::script ? "TorchScript" : "torch.export";
    spec_.classes = logits.size(1);
    return {classifier, nullptr, spec_};
  }

  const ModelRequest& request_;
  std::string file_;
  at::Tensor images_;
  at::TensorOptions options_;
  nn::ModelSpec spec_;
};

OpenedModel open_file(const ModelRequest& request, const at::Tensor& images) {
  const auto bytes = read_file(request.path);
  auto opened = Opener(request, images).open(bytes);
  opened.sha256 = sha256({bytes});
  return opened;
}

}  // namespace

PythonNetworks& python_networks() {
  static PythonNetworks networks;
  return networks;
}

OpenedModel open_model(const ModelRequest& request, const at::Tensor& images) {
  auto opened =
      is_on_hub(request.path) ? open_from_hub(request, images) : open_file(request, images);
  opened.path = request.path;
  opened.pick = request.pick;
  opened.resize = request.resize;
  if (!request.resize) return opened;
  opened.classifier = opened.classifier.after([size = *request.resize](const at::Tensor& small) {
    return at::upsample_bilinear2d(small, size, /*align_corners=*/false);
  });
  return opened;
}

}  // namespace temper::io
