#pragma once

#include <temper/attacks/attack.h>

#include <ATen/ATen.h>
#include <opencv2/core.hpp>

/// Images as OpenCV holds them: grey, BGR or BGRA, in bytes or in floats in [0, 1]. Models get RGB.
/// This is only a header, so that the attacks need no OpenCV; whoever includes it links
/// opencv_core.
namespace temper::attacks {

/// C×H×W floats in [0, 1], without alpha.
inline at::Tensor to_tensor(const cv::Mat& image) {
  if (image.empty()) refuse("the image is empty; cv::imread gives that for a file it cannot read");
  if (image.dims != 2 || (image.depth() != CV_8U && image.depth() != CV_32F) ||
      image.channels() == 2 || image.channels() > 4) {
    refuse("the image is ", cv::typeToString(image.type()),
           ", but must be CV_8U or CV_32F with 1, 3 or 4 channels");
  }
  const cv::Mat dense = image.clone();
  const bool bytes = image.depth() == CV_8U;
  const auto blue_first = at::from_blob(dense.data, {image.rows, image.cols, image.channels()},
                                        bytes ? at::kByte : at::kFloat);
  return (blue_first.slice(2, 0, 3).permute({2, 0, 1}).flip(0) / (bytes ? 255 : 1)).contiguous();
}

/// Converts a C×H×W tensor to a matrix with the type and the alpha channel of `like`. Bytes are
/// rounded to the nearest value.
inline cv::Mat to_mat(const at::Tensor& image, const cv::Mat& like) {
  if (image.sizes() != to_tensor(like).sizes())
    refuse("the tensor is ", shape_text(image.sizes()), ", which is not the image's size");
  cv::Mat result = like.clone();
  const bool bytes = like.depth() == CV_8U;
  const auto blue_first = image.detach().flip(0).permute({1, 2, 0});
  at::from_blob(result.data, {like.rows, like.cols, like.channels()},
                bytes ? at::kByte : at::kFloat)
      .slice(2, 0, 3)
      .copy_(bytes ? (blue_first * 255).round().clamp(0, 255) : blue_first);
  return result;
}

struct MatResult : Result {
  /// The adversarial images, in the input's type. They are within the budget as they stand, and the
  /// verdicts are for these very images.
  std::vector<cv::Mat> images;
};

/// `attack.run` on images of one size and type. `batch` has all else: labels, whose device is the
/// model's, and perhaps targets, radii and a mask.
inline MatResult run(const Attack& attack, const nn::Classifier& model,
                     const std::vector<cv::Mat>& images, nn::Batch batch,
                     const Objective& objective = CrossEntropy{}, const Progress& progress = {}) {
  if (images.empty() || !batch.labels.defined()) refuse("an attack needs images and their labels");
  std::vector<at::Tensor> tensors;
  for (const auto& image : images) {
    tensors.push_back(to_tensor(image));
    if (image.size() != images[0].size() || image.type() != images[0].type())
      refuse("image ", tensors.size() - 1, " differs from the first in size or type");
  }
  batch.images = at::stack(tensors).to(batch.labels.device());
  MatResult result{attack.run(model, batch, objective, progress), {}};
  if (images[0].depth() == CV_8U) {
    const auto bytes = attack.threat().within(batch).to_bytes(batch.images, result.adversarial);
    const auto rounded = (bytes.cpu() / 255).to(bytes.device());
    const auto verdict =
        judge(attack.threat(), batch, {rounded, result.bad_gradient}, plain_logits(model, rounded));
    result.adversarial = rounded;
    result.success = verdict.success;
    result.distance = verdict.distance;
    result.prediction = verdict.prediction;
  }
  for (size_t i = 0; i < images.size(); ++i)
    result.images.push_back(to_mat(result.adversarial[static_cast<int64_t>(i)], images[i]));
  return result;
}

inline MatResult run(const Attack& attack, const nn::Classifier& model, const cv::Mat& image,
                     int64_t label, at::Device device = at::kCPU) {
  return run(attack, model, std::vector{image},
             {.labels = at::full({1}, label, at::kLong).to(device)});
}

}  // namespace temper::attacks
