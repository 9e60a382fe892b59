#pragma once

#include <temper/io/formats/safetensors.h>

#include <functional>

namespace temper::data {

/// What going through a dataset's folders or shards has found.
struct Listing {
  io::Tensors tensors = {};
  int64_t images = 0;
  /// The folders and files that it holds for, until one's time of modification or size changes.
  std::vector<io::Path> watched = {};
};

/// The tensors of `list()`, from the user's cache while they are fresh. `key` names them. A small
/// listing is not stored, and nor is one of files that have only just changed.
io::Tensors cached_listing(const std::string& key, const std::function<Listing()>& list);

}  // namespace temper::data
