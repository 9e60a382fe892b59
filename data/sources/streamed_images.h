#pragma once

#include <temper/data/sources/image_files.h>

namespace temper::data {

/// One image after its preprocessing, C×H×W.
at::Tensor decoded(const EncodedImages& encoded, int64_t index, const Preprocessing& preprocessing);

/// Refuses an image whose height and width are not the `first` one's.
void check_same_size(const EncodedImages& encoded, int64_t index, at::IntArrayRef own,
                     at::IntArrayRef first);

/// Images that `workers` threads decode when they are announced or fetched. They are grey if the
/// first 64 are.
std::shared_ptr<const ImageSet> streamed(EncodedImages encoded, const Preprocessing& preprocessing,
                                         std::optional<int64_t> workers);

}  // namespace temper::data
