// The schema of a stream that has no file for readers to look at, as of its last commit.
#pragma once

#include <mutex>

#include "connector/variables.hpp"
#include "hdf5/schema.hpp"

namespace volstream::connector {

class Catalog {
 public:
  // Notes for the next commit.
  void created(const VariablePointer& variable) { created_.push_back(variable); }
  void resized(const VariablePointer& variable) { resized_.push_back(variable); }
  void attribute_removed(NamedPointer owner, std::string name) {
    removed_.emplace_back(std::move(owner), std::move(name));
  }
  void links_changed() { is_stale_ = true; }

  // The objects whose paths commit() needs.
  void list_owners(std::vector<Named*>& owners) const;
  // `open` opens the file, if it has to be read again.
  void commit(Variables& variables, const std::function<h5::Id()>& open);
  void abort();

  // The datasets that have been resized since forget_resized(), with their committed extents.
  [[nodiscard]] std::vector<std::pair<std::string, std::vector<h5::Index>>> resized_extents() const;
  void forget_resized() { ever_resized_.clear(); }

  // For any thread.
  [[nodiscard]] Bytes encode() const;

 private:
  mutable std::mutex mutex_;
  h5::Schema schema_;

  std::vector<VariablePointer> created_;
  std::vector<VariablePointer> resized_;
  std::vector<std::pair<NamedPointer, std::string>> removed_;
  bool is_stale_ = false;
  std::set<std::string> ever_resized_;
};

}  // namespace volstream::connector
