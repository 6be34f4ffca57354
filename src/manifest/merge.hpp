// Making one manifest of those that the ranks of an MPI job have for a step.
#pragma once

#include <unordered_map>

#include "manifest/manifest.hpp"

namespace volstream::manifest {

class Merger {
 public:
  // Takes the ranks' manifests, or their descriptors, as `whole`, which then points into them and into
  // `memory`. The heading is the first's. Writes are in the order of their stamps.
  void merge(std::span<const ByteSpan> parts, bool are_descriptors, Manifest& whole,
             std::pmr::memory_resource& memory);

 private:
  std::size_t index_in(Manifest& whole, std::size_t index);

  Manifest part_;
  std::vector<std::size_t> indices_;
  std::unordered_map<std::string_view, std::size_t> by_path_;
  std::size_t listed_ = 0;  // the variables that `by_path_` has
};

// The bytes that decode to a merged manifest.
ByteSpan encode_merged(const Manifest& whole, Builder& builder);

}  // namespace volstream::manifest
