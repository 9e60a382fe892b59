// attack_image WEIGHTS IMAGE EPS RESULT.png: changes each pixel by at most EPS, such as 8/255, so
// that the model no longer gives the class that it gave.
#include <temper/attacks/apgd.h>
#include <temper/attacks/inspection.h>
#include <temper/attacks/opencv.h>
#include <temper/io/open_model.h>

#include <opencv2/imgcodecs.hpp>

#include <iostream>

int main(int count, char** words) try {
  using namespace temper;
  if (count != 5 || !parse_number(words[3]))
    refuse("usage: attack_image WEIGHTS IMAGE EPS RESULT.png");
  const cv::Mat image = cv::imread(words[2], cv::IMREAD_ANYCOLOR);
  const auto batch = attacks::to_tensor(image).unsqueeze(0);
  const auto model = io::open_model({words[1]}, batch).classifier;
  const auto label = attacks::plain_logits(model, batch).argmax().item<int64_t>();
  std::cout << "back end: " << attacks::inspect(model, batch).backend << "\n";

  const attacks::Apgd attack(Threat::linf(*parse_number(words[3])), {.stop_at_success = false});
  const auto result = attacks::run(attack, model, image, label);
  if (!cv::imwrite(words[4], result.images[0])) refuse("cannot write ", words[4]);
  std::cout << "class " << label << " became " << result.prediction.item<int64_t>() << " after "
            << result.steps.item<int64_t>() << " steps; largest change "
            << cv::norm(image, cv::imread(words[4], cv::IMREAD_ANYCOLOR), cv::NORM_INF) << "/255\n";
  return result.success.item<bool>() ? 0 : 3;
} catch (const std::exception& error) {
  std::cerr << "error: " << temper::message_of(error) << "\n";
  return 2;
}
