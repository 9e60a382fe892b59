#include <temper/engine/eval_keys.h>
#include <temper/eval/plan.h>

namespace temper::engine {
namespace {

/// The keys that have a short name.
const std::map<std::string, std::string> kShortForms{{"attack.name", "attack"},
                                                     {"attack.steps", "steps"},
                                                     {"attack.step_size", "step_size"},
                                                     {"attack.restarts", "restarts"},
                                                     {"attack.draws", "draws"},
                                                     {"data.path", "data"},
                                                     {"data.limit", "limit"},
                                                     {"data.split", "split"},
                                                     {"device", "device"},
                                                     {"evaluation.batch_size", "batch_size"},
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

void check_combination(const EvalKeys& keys) {
  const auto needs = [&](const std::string& name, const std::string& other) {
    if (keys.given.contains(name) && !keys.given.contains(other))
      refuse(keys.spelled(name), " requires ", keys.spelled(other));
  };
  const auto excludes = [&](const std::string& name, const std::vector<std::string>& others) {
    for (const auto& other : others) {
      if (keys.given.contains(name) && keys.given.contains(other))
        refuse(keys.spelled(name), " excludes ", keys.spelled(other));
    }
  };
  for (const std::string prefix : {"", "transfer_"}) {
    needs(prefix + "mean", prefix + "std");
    needs(prefix + "std", prefix + "mean");
    excludes(prefix + "no_normalize", {prefix + "mean"});
  }
  for (const auto& name : keys.given) {
    if (name.starts_with("transfer_") && name != "transfer_matrix") needs(name, "transfer_from");
  }
  needs("max_drop", "baseline");
  for (const char* name : {"sigma", "alpha", "all_draws"}) needs(name, "certify");
  excludes("certify",
           {"attack", "restarts", "corruptions", "transfer_from", "transfer_matrix", "save_png"});
  if (keys.given.contains("certify") && !keys.norms.empty() && keys.norms.front() != "l2")
    needs("norm", "eps");
  constexpr int64_t kMostVotes = 100'000;
  if (!keys.given.contains("certify") && keys.draws > kMostVotes)
    refuse(keys.spelled("draws"), " is ", *keys.draws, ", but must be at most ", kMostVotes);
  excludes("overwrite", {"resume"});
  excludes("transfer_matrix", {"transfer_from", "name", "min_robust", "min_clean", "baseline"});
  excludes("corruptions", {"data", "split", "norm", "eps", "attack", "steps", "step_size",
                           "restarts", "transfer_from", "transfer_matrix", "save_tensors",
                           "save_png", "min_clean", "baseline"});
  for (const auto& [name, share] : {std::pair{"min_robust", keys.min_robust},
                                    {"min_clean", keys.min_clean},
                                    {"max_drop", keys.max_drop}}) {
    if (share && (*share < 0 || *share > 1))
      refuse(keys.spelled(name), " is ", *share,
             ", but must be a fraction such as 0.5, or a percentage such as 50%");
  }
  if (keys.norms.size() < 2) return;
  if (!keys.radii.empty() && keys.radii.size() != keys.norms.size())
    refuse(keys.spelled("norm"), " lists ", keys.norms.size(), " norms, so ", keys.spelled("eps"),
           " needs one epsilon for each, in their order");
  for (const auto& norm : keys.norms) {
    if (std::ranges::count(keys.norms, plain_name(norm), plain_name) > 1)
      refuse(keys.spelled("norm"), " lists ", norm, " twice");
  }
  for (const char* name : {"baseline", "step_size", "transfer_matrix"}) {
    if (keys.given.contains(name)) refuse(keys.spelled(name), " is for one norm");
  }
}

}  // namespace

void ModelKeys::visit(Fields& field) {
  field("arch", arch, "The model's architecture, if the file's keys fit several");
  field("zoo", zoo,
        "The model's name in RobustBench, which gives its architecture and normalisation");
  field("pick", pick, "Which state dict to use, if the checkpoint holds several");
  field("resize", resize, "Resize images inside the model, to N or HxW pixels")
      .at_least(1)
      .at_most(9999);
  field("mean", mean, "Per-channel mean that is subtracted from the model's input: M[,M,M]")
      .at_least(0)
      .at_most(1);
  field("std", std, "Per-channel standard deviation that the model's input is divided by")
      .above(0)
      .at_most(1);
  field("no_normalize", no_normalize, "The model takes pixels in [0, 1] without normalisation");
}

void EvalKeys::visit(Fields& field) {
  model.visit(field);
  field("trust", trust,
        "Allow TorchScript, and a run's plugins and Python code, which are programs");
  field("data", data, "A dataset's folder, one of its files, or its name");
  field("split", split, {"auto", "test", "train"},
        "Which split to evaluate on; the test set by default");
  field("limit", limit, "Evaluate only N samples: the first, or from all classes of a sorted set")
      .at_least(1)
      .at_most(1e9);
  field("labels", labels, {"auto", "numbers", "names"},
        "Take the data's labels as they are, or match its class names with the model's");
  field("among", among, {"auto", "all", "present"},
        "Let the model choose among all of its classes, or those that the data has");
  field("corruptions", corruptions,
        "Evaluate on the folder of CIFAR-10-C or CIFAR-100-C; the limit counts in each cell");

  field("norm", norms,
        "linf, l2, l1, l0 or a plugin's; by default the run's, or else linf. A list gives their "
        "union too");
  field(
      "eps", radii,
      "Epsilon for pixels in [0, 1], as in 8/255; a list gives a curve, or has one for each norm");
  field("attack", attacks,
        c10::str("One, or a list that runs in turn: ", join(eval::suite_names()), ", a plugin's, ",
                 join(attacks::attacks().names())));
  field("steps", steps, "Steps of a single attack, or queries of square and rays")
      .at_least(1)
      .at_most(1e9);
  field("step_size", step_size, "Step size of pgd, fgsm, fmn or cw, as in 2/255");
  field("restarts", restarts, "Restarts of a single attack; 1 means one run")
      .at_least(1)
      .at_most(1e9);
  field("draws", draws,
        "Passes of a randomised model that each verdict is the majority of, 21 by default; or "
        "those that a certificate counts, 100000 by default")
      .at_least(1)
      .at_most(1e9);
  field("certify", certify, {"none", "smoothing"},
        "Prove a lower bound for the smoothed classifier, and attack that in the model's place");
  field("sigma", sigma,
        "The noise's standard deviation, for pixels in [0, 1]; by default the run's")
      .at_least(1e-4)
      .at_most(10);
  field("alpha", alpha, "The chance that a sample's certificate is wrong; 0.001 by default")
      .at_least(1e-30)
      .at_most(0.25);
  field("all_draws", all_draws, "Count all draws, although fewer would decide the given epsilons");
  field("seed", seed, "Seed of all random draws").at_least(0);
  field("transfer_from", transfer_from,
        "Transfer attack: find adversarial examples on this model, and evaluate MODEL on them");
  Fields of_surrogate;
  surrogate.visit(of_surrogate);
  field.append(of_surrogate, "transfer_");
  field("transfer_matrix", transfer_matrix, "Transfer from each of the models to each");

  field("precision", precision, eval::kPrecisionNames,
        "Precision of the attack's passes; auto is tf32 on a GPU, and else fp32. Adversarial "
        "examples are always confirmed in fp32 or fp64");
  field("device", device,
        "auto, cpu, cuda, or one GPU as in cuda:1; auto takes a GPU if there is one");
  field("no_autotune", no_autotune,
        "Never choose a GPU's convolutions by timing, so that a seed repeats bit for bit");
  field("batch_size", batch_size, "Batch size of each process; 250, or 32 above 128×128 pixels")
      .at_least(1)
      .at_most(1e9);

  field("name", name, "What tables call the model; by default its run's name, or its path");
  field("output", output, "The folder for the report; a new one in evaluations/ if left out");
  field("resume", resume, "Resume from the output folder, or start if it is empty");
  field("overwrite", overwrite, "Replace the results in the output folder");
  field("save_tensors", save_tensors,
        "Save all samples after the attack as adversarial.safetensors");
  field("save_png", save_png, "Save each adversarial example as an 8-bit image");
  field("min_robust", min_robust, "Exit with 3 if robust accuracy is below this, as in 0.5 or 50%");
  field("min_clean", min_clean, "Exit with 3 if clean accuracy is below this");
  field("baseline", baseline,
        "Exit with 3 if an accuracy is below that of this earlier report.json");
  field("max_drop", max_drop, "How far an accuracy may fall below the baseline, as in 0.5%");
}

std::string EvalKeys::spelled(std::string key) const {
  return spelling == Spelling::flags ? "--" + plain_name(key) : std::move(key);
}

EvalKeys EvalKeys::read(Options named, const Options& settings, Spelling spelling) {
  EvalKeys keys;
  keys.spelling = spelling;
  const std::map<std::string, Options*> components{{"attack", &keys.attack_options},
                                                   {"data", &keys.data_options},
                                                   {"model", &keys.model_options}};
  for (const auto& [key, value] : settings) {
    const auto table = key.substr(0, key.find('.'));
    if (kShortForms.contains(key)) {
      if (!named.emplace(kShortForms.at(key), value).second)
        refuse(keys.spelled(kShortForms.at(key)), " and the key ", key,
               " are one setting, which is given twice");
    } else if (table != key && components.contains(table)) {
      (*components.at(table))[key.substr(table.size() + 1)] = value;
    } else {
      refuse("the key '", key,
             "' is unknown; write attack.NAME=VALUE, data.NAME=VALUE or model.NAME=VALUE");
    }
  }
  Fields fields;
  keys.visit(fields);
  for (const Field& field : fields.list()) {
    auto given = named.extract(field.name);
    if (!given || given.mapped() == false) continue;
    auto& value = given.mapped();
    if (field.name.ends_with("resize"))
      value = join(temper::split(lower_case(value.text()), 'x'), ",");
    field.assign(value, keys.spelled(field.name));
    keys.given.insert(field.name);
  }
  if (!named.empty())
    refuse(keys.spelled(named.begin()->first), " is not a setting of an evaluation");
  for (const auto& [name, value] : fields.values()) {
    if (name == "steps" || name == "step_size" || name == "restarts")
      keys.attack_options[name] = value;
  }
  if (keys.certify == Certify::none) keys.given.erase("certify");
  check_combination(keys);
  return keys;
}

}  // namespace temper::engine
