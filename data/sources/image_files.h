#pragma once

#include <temper/data/dataset.h>
#include <temper/data/sources/name_list.h>
#include <temper/data/transforms/preprocessing.h>
#include <temper/io/file.h>

#include <span>

namespace temper::data {

/// Images that are still encoded, with their labels.
struct EncodedImages {
  /// Each one's path below `place`, or its name in a shard.
  NameList names = {};
  std::vector<int64_t> labels = {};
  std::vector<std::string> class_names = {};
  io::Path place = {};
  /// Each image's shard, and its start and size there, if the images lie inside shards.
  std::vector<io::Path> shards = {};
  std::vector<std::array<int64_t, 3>> spans = {};

  /// How many bits an image of 16 uses.
  int64_t bits = 16;
  /// Whether the labels are numbers that a list has stated.
  bool states_labels = false;

  EncodedImages only(std::span<const int64_t> rows) const;
  std::string where(int64_t index) const;
  int64_t size(int64_t index) const;
  std::string bytes(int64_t index) const;
};

/// What class folders and shards have in common.
struct ImageFileOptions {
  PreprocessingOptions preprocessing;
  std::string list;
  std::optional<bool> stream;
  std::optional<int64_t> workers;
  std::optional<int64_t> bits;

  void visit(Fields& field);
};

/// Decodes them now, or on demand if the options say so, or else if they are preprocessed as by
/// Pillow or would take much memory. It takes the images that `limited` would.
Dataset open_images(EncodedImages encoded, const ImageFileOptions& options, int64_t limit);

}  // namespace temper::data
