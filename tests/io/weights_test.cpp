#include <temper/io/weights.h>
#include <temper/tests/support/files.h>
#include <temper/tests/support/models.h>
#include <temper/tests/support/testing.h>

namespace temper::test {

TEST_CASE("saved weights come back with their architecture, normalisation and class names") {
  const TempFolder folder;
  const auto model = keyed_model({"wrn-10-1", 2, 1, 6, 7, {{0.3}, {0.2}}});
  model->eval();
  io::save_model(folder / "w.safetensors", *model, {"café", "\"b\""});
  const auto loaded = io::load_model(folder / "w.safetensors");
  loaded.model->to(device());
  const auto images = uniform(1, {2, 1, 6, 7});
  CHECK(loaded.model->forward(images).equal(model->forward(images)));
  CHECK(loaded.class_names == std::vector<std::string>{"café", "\"b\""});
  CHECK(model->state().contains("block2.layer.0.convShortcut.weight"));
}

TEST_CASE("a missing, extra or misshapen tensor is named, and nothing is loaded") {
  const auto model = tiny_model();
  const auto before = snapshot(*model);
  auto state = nn::make_model(model->spec())->state();
  const auto loading = [&] { return refusal([&] { io::load_state(*model, state, "w"); }); };
  state["spare"] = at::zeros({1});
  CHECK_THAT(loading(), has("no place for 'spare'"));
  state["linear.weight"] = at::zeros({100, 16});
  CHECK_THAT(loading(), has("'linear.weight' is 100×16") && has("needs 5×16"));
  state.erase("conv1.weight");
  CHECK_THAT(loading(), has("'conv1.weight' is missing"));
  CHECK(snapshot(*model).equal(before));
}

TEST_CASE("a safetensors file cut short anywhere, or from a later release, is refused") {
  const TempFolder folder;
  io::write_safetensors(folder / "w", {{{"a", at::arange(3)}}, {{io::kFormatKey, "99"}}});
  const auto bytes = io::read_file(folder / "w");
  CHECK(values(io::parse_safetensors(bytes, "w").tensors.at("a")) == std::vector<double>{0, 1, 2});
  for (size_t length = 0; length < bytes.size(); ++length) {
    CHECK_THAT(refusal([&] { io::parse_safetensors(bytes.substr(0, length), "w"); }), has("w: "));
  }
  CHECK_THAT(refusal([&] { io::load_model(folder / "w"); }), has("upgrade Temper"));
}

}  // namespace temper::test
