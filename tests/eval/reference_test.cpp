#include <temper/tests/support/project.h>
#include <temper/tests/support/testing.h>

#include <c10/util/env.h>

namespace temper::test {

// TEMPER_REFERENCE names a folder with a robust wrn-10-1.pt and CIFAR-10's test_batch.bin.
TEST_CASE("the reference model scores as under torchattacks", "[.reference]") {
  const io::Path folder = c10::utils::get_env("TEMPER_REFERENCE").value();
  const auto report = [&](const Words& attack) {
    return Project().report(attack + Words{folder / "wrn-10-1.pt", "--no-normalize", "--data",
                                           folder / "test_batch.bin", "--eps=8/255"});
  };
  const auto fgsm = report({"--attack=fgsm"});
  CHECK(fgsm["clean"]["correct"] == 540);
  CHECK(fgsm["curve"][0]["correct"].get<int>() == Approx(292).margin(1));
  CHECK(report({"--attack=pgd"})["curve"][0]["correct"].get<int>() == Approx(268).margin(5));

  const auto triage = report({"--attack=triage"});
  CHECK(triage["curve"][0]["correct"] <= 228);
  CHECK(triage["passes"] <= 250'000);

  const auto accuracy = [&](const Words& way) {
    return report(way + Words{"--attack=pgd"})["robust_accuracy"].get<double>();
  };
  const double plain = accuracy({"--set=attack.fast_path=false"});
  CHECK(accuracy({}) == Approx(plain).margin(0.0031));
  CHECK(accuracy({"--precision=bf16"}) == Approx(plain).margin(0.0031));

  const auto whole = report({"--attack=apgd-ce"})["robust_accuracy"].get<double>();
  const auto shared = report({"--attack=apgd-ce", "--batch-size=7", "--nproc=2"});
  CHECK(shared["robust_accuracy"].get<double>() == Approx(whole).margin(0.005));
}

}  // namespace temper::test
