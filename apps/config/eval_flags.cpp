#include <temper/apps/config/eval_flags.h>

#include <regex>
#include <set>

namespace temper::apps {
namespace {

double number_of(const std::string& flag, const std::string& text) {
  const auto value = parse_number(text);
  if (!value) refuse(flag, " is '", text, "', but needs a number, or a fraction such as 8/255");
  return *value;
}

std::vector<double> channel_values(const std::string& flag, const std::string& text, bool divides) {
  std::vector<double> values;
  for (const auto& word : CLI::detail::split(text, ',')) {
    values.push_back(number_of(flag, word));
    if (values.back() < 0 || values.back() > 1 || (divides && values.back() == 0)) {
      refuse(flag, " holds ", word, ", but is for pixels in [0, 1]");
    }
  }
  return values;
}

std::optional<double> share_of(const std::string& flag, const std::string& text) {
  if (text.empty()) return std::nullopt;
  const bool percent = text.ends_with('%');
  const double share =
      percent ? number_of(flag, text.substr(0, text.size() - 1)) / 100 : number_of(flag, text);
  if (share < 0 || share > 1)
    refuse(flag, " is ", text, ", but must be a fraction such as 0.5, or a percentage such as 50%");
  return share;
}

auto one_of(const std::vector<std::string>& names) {
  return CLI::IsMember(names, CLI::ignore_case);
}

}  // namespace

void ModelFlags::declare(CLI::App& app, CLI::Option* model, const std::string& prefix) {
  given.options = prefix;
  app.add_option(prefix + "arch", given.arch,
                 "The model's architecture, if the file's keys fit several")
      ->needs(model);
  app.add_option(prefix + "zoo", given.zoo,
                 "The model's name in RobustBench, which gives its architecture and normalisation")
      ->needs(model);
  app.add_option(prefix + "pick", given.pick,
                 "Which state dict to use, if the checkpoint holds several")
      ->needs(model);
  app.add_option(prefix + "resize", resize, "Resize images inside the model, to N or HxW pixels")
      ->needs(model);
  auto* means =
      app.add_option(prefix + "mean", mean,
                     "Per-channel mean that is subtracted from the model's input: M[,M,M]")
          ->needs(model);
  auto* deviations =
      app.add_option(prefix + "std", std,
                     "Per-channel standard deviation that the model's input is divided by")
          ->needs(means);
  means->needs(deviations);
  app.add_flag(prefix + "no-normalize", unnormalised,
               "The model takes pixels in [0, 1] without normalisation")
      ->needs(model)
      ->excludes(means);
}

std::vector<std::string> Arguments::keys_to_flags(const std::vector<std::string>& words) {
  static const std::map<std::string, std::string> flags{{"attack.name", "attack"},
                                                        {"attack.steps", "steps"},
                                                        {"attack.step_size", "step-size"},
                                                        {"attack.restarts", "restarts"},
                                                        {"attack.draws", "draws"},
                                                        {"data.path", "data"},
                                                        {"data.limit", "limit"},
                                                        {"data.split", "split"},
                                                        {"device", "device"},
                                                        {"evaluation.batch_size", "batch-size"},
                                                        {"model.arch", "arch"},
                                                        {"model.mean", "mean"},
                                                        {"model.pick", "pick"},
                                                        {"model.resize", "resize"},
                                                        {"model.std", "std"},
                                                        {"model.trust", "trust"},
                                                        {"model.zoo", "zoo"},
                                                        {"output", "output"},
                                                        {"precision", "precision"},
                                                        {"seed", "seed"},
                                                        {"threat.eps", "eps"},
                                                        {"threat.norm", "norm"}};
  static const std::regex form(R"(--set=([\w.]+) *= *(?:\[(.*)\]|(.*)))");
  std::vector<std::string> result;
  for (size_t i = 0; i < words.size(); ++i) {
    const auto word =
        words[i] == "--set" && i + 1 < words.size() ? "--set=" + words[++i] : words[i];
    std::smatch parts;
    const bool has_flag =
        word.size() < 4096 && std::regex_match(word, parts, form) && flags.contains(parts[1]);
    result.push_back(has_flag ? c10::str("--", flags.at(parts[1]), "=", parts.str(2), parts.str(3))
                              : word);
  }
  return result;
}

OptionTexts Arguments::options_of(const std::string& owner) const {
  OptionTexts options;
  for (const auto& flag : overrides) {
    std::smatch parts;
    if (!std::regex_match(flag, parts, std::regex(R"((attack|data|model)\.([\w.-]+) *= *(.*))"))) {
      refuse("--set ", flag, ": write attack.NAME=VALUE, data.NAME=VALUE or model.NAME=VALUE");
    }
    if (parts[1] == owner) options[parts[2]] = parts[3];
  }
  return options;
}

io::ModelRequest Arguments::request(const ModelFlags& flags) const {
  auto wanted = flags.given;
  wanted.path = io::expand_home(flags.path);
  wanted.norm = plain_name(norm);
  wanted.trust = trust;
  if (&flags == &model) wanted.arch_options = options_of("model");
  if (!io::is_on_hub(wanted.path) && !exists(wanted.path))
    refuse(flags.path, ": no such file or folder");
  if (flags.unnormalised) wanted.normalisation.emplace();
  if (!flags.mean.empty()) {
    wanted.normalisation = {channel_values(wanted.options + "mean", flags.mean, false),
                            channel_values(wanted.options + "std", flags.std, true)};
  }
  if (flags.resize.empty()) return wanted;
  std::smatch sides;
  if (!std::regex_match(flags.resize, sides,
                        std::regex("([1-9][0-9]{0,3})(?:[xX,]([1-9][0-9]{0,3}))?"))) {
    refuse(wanted.options, "resize is '", flags.resize,
           "', but needs a size below 10000, as in 224 or 192x256");
  }
  wanted.resize = {std::stoi(sides[1]), std::stoi(sides[sides[2].matched ? 2 : 1])};
  return wanted;
}

void Arguments::declare(CLI::App& app) {
  const auto positive = CLI::Range(int64_t{1}, int64_t{1'000'000'000});
  auto* first_model = app.add_option(
      "MODEL", model.path,
      "A run folder, a checkpoint, a torch.export archive, TorchScript or hf:OWNER/NAME");
  model.declare(app, first_model, "--");
  app.add_option("MODELS", more_models, "The other models of a --transfer-matrix");
  app.add_flag("--trust,--transfer-trust", trust,
               "Allow TorchScript and a run's plugins, which are programs");
  add_plugin_and_list(app, plugins, list);
  app.add_option("--set", overrides, "An option from --list: attack.NAME, data.NAME or model.NAME")
      ->type_name("KEY=VALUE")
      ->allow_extra_args(false);
  app.add_option("--data", data.data, "A dataset's folder, one of its files, or its name");
  app.add_option_function<std::string>(
         "--split",
         [&](const std::string& name) {
           data.split = name == "test" ? data::Split::test : data::Split::train;
         },
         "Which split to evaluate on; the test set by default")
      ->transform(one_of({"test", "train"}));
  app.add_option("--limit", data.limit, "Evaluate only the first N samples")->check(positive);

  app.add_option("--norm", norm,
                 "linf, l2, l1, l0 or a plugin's; by default the run's, or else linf. A list gives "
                 "their union too");
  app.add_option("--eps", radii,
                 "Epsilon for pixels in [0, 1], as in 8/255; a list gives a curve, or has one for "
                 "each norm")
      ->delimiter(',')
      ->allow_extra_args(false);
  app.add_option("--attack", attack.attack,
                 "One, or a list that runs in turn: autoattack, rand, fast, a plugin's, " +
                     join(attacks::attacks().names()));
  app.add_option("--steps", attack.steps, "Steps of a single attack, or queries of square and rays")
      ->check(positive);
  app.add_option("--step-size", step_size, "Step size of pgd, fgsm, fmn or cw, as in 2/255");
  app.add_option("--restarts", attack.restarts, "Restarts of a single attack; 1 means one run")
      ->check(positive);
  app.add_option("--draws", attack.draws,
                 "Passes of a randomised model that each verdict is the majority of; 21 by default")
      ->check(CLI::Range(int64_t{1}, int64_t{100'000}));
  app.add_option("--seed", attack.seed, "Seed of all random draws")->check(CLI::NonNegativeNumber);
  surrogate.declare(
      app,
      app.add_option(
          "--transfer-from", surrogate.path,
          "Transfer attack: find adversarial examples on this model, and evaluate MODEL on them"),
      "--transfer-");
  app.add_flag("--transfer-matrix", transfer_matrix, "Transfer from each of the models to each")
      ->excludes("--transfer-from");

  app.add_option(
         "--precision", precision,
         "Precision of the attack's passes; auto is tf32 on a GPU, and else fp32. Adversarial "
         "examples are always confirmed in fp32 or fp64")
      ->transform(one_of({"auto", "fp32", "tf32", "fp64", "bf16", "fp16"}));
  app.add_option("--device", device,
                 "auto, cpu, cuda, or one GPU as in cuda:1; auto takes a GPU if there is one");
  app.add_flag("!--no-autotune", autotune,
               "Never choose a GPU's convolutions by timing, so that a seed repeats bit for bit");
  app.add_option("--batch-size", batch_size,
                 "Batch size of each process; 250, or 32 above 128×128 pixels")
      ->check(positive);
  add_nproc(app, ranks);

  app.add_option("--output", output,
                 "The folder for the report; a new one in evaluations/ if left out");
  add_resume_and_overwrite(app, existing);
  app.add_flag("--json", json, "Print the report as JSON");
  app.add_flag("--save-tensors", saving.tensors,
               "Save all samples after the attack as adversarial.safetensors");
  app.add_flag("--save-png", saving.png, "Save each adversarial example as an 8-bit image");

  app.add_option("--min-robust", min_robust,
                 "Exit with 3 if robust accuracy is below this, as in 0.5 or 50%");
  app.add_option("--min-clean", min_clean, "Exit with 3 if clean accuracy is below this");
  auto* earlier =
      app.add_option("--baseline", baseline,
                     "Exit with 3 if an accuracy is below that of this earlier report.json");
  app.add_option("--max-drop", max_drop,
                 "How far an accuracy may fall below the baseline, as in 0.5%")
      ->needs(earlier);
  app.get_option("--transfer-matrix")->excludes("--min-robust", "--min-clean", "--baseline");
  app.add_option("--corruptions", data.corruptions,
                 "Evaluate on the folder of CIFAR-10-C or CIFAR-100-C; --limit counts in each cell")
      ->excludes("--data", "--split", "--norm", "--eps", "--attack", "--steps", "--step-size",
                 "--restarts", "--transfer-from", "--transfer-matrix", "--save-tensors",
                 "--save-png", "--min-clean", "--baseline");

  auto* evaluations =
      app.add_option("--table", table, "Compare finished evaluations: models by attacks")
          ->type_name("EVALUATION");
  // Nothing is evaluated, so every flag so far would be ignored.
  for (auto* other : app.get_options()) {
    if (other != evaluations && other != app.get_help_ptr() && other != app.get_version_ptr())
      other->excludes(evaluations);
  }
  add_format(app, format);
  app.add_option("--plot", plot, "Draw the curves of --table in this SVG file")->needs(evaluations);
}

eval::Settings Arguments::settings(const std::string& own_norm,
                                   std::optional<double> own_eps) const {
  auto result = attack;
  result.attack = join(split(plain_name(attack.attack)), ",");
  result.options = options_of("attack");
  if (!surrogate.path.empty() && result.attack.empty()) result.attack = "apgd-ce";
  if (!step_size.empty()) result.step_size = number_of("--step-size", step_size);
  if (precision == "bf16") result.precision = nn::Precision::bf16;
  if (precision == "fp16") result.precision = nn::Precision::fp16;

  result.norm = norm.empty() ? own_norm : plain_name(norm);
  if (!data.corruptions.empty()) {
    if (!result.options.empty() || result.precision != nn::Precision::fp32)
      refuse("--corruptions runs no attack, so it would ignore attack options and 16 bits");
    result.norm.clear();
    result.radii.clear();
    return result;
  }
  if (result.attack.empty()) result.attack = result.norm == "l0" ? "sigma-zero" : "autoattack";
  std::set<double> rising;
  for (const auto& text : radii)
    rising.insert(Threat::named(result.norm, number_of("--eps", text)).eps());
  if (rising.empty())
    rising.insert(
        Threat::named(result.norm, result.norm == own_norm ? own_eps : std::nullopt).eps());
  result.radii.assign(rising.begin(), rising.end());
  return result;
}

Gate Arguments::gate() const {
  const auto file = io::expand_home(baseline);
  return {share_of("--min-robust", min_robust), share_of("--min-clean", min_clean),
          baseline.empty() ? io::OrderedJson()
                           : eval::read_json(is_directory(file) ? file / "report.json" : file),
          share_of("--max-drop", max_drop).value_or(0)};
}

}  // namespace temper::apps
