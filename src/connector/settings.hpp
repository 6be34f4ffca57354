// A file's settings: the fields of H5VL_stream_config_t, then the environment, then the defaults.
#pragma once

#include <H5VLstream.h>

#include <string>
#include <vector>

#include "net/address.hpp"
#include "store/options.hpp"

namespace volstream::connector {

// Where automatic steps end. Closing the file always ends one.
struct StepRules {
  bool enabled = false;
  bool on_flush = false;
  bool on_extend = false;
  std::vector<std::string> after_writing;    // paths
  std::vector<std::string> before_creating;  // globs

  [[nodiscard]] bool ends_steps_before_close() const {
    return on_flush || on_extend || !after_writing.empty() || !before_creating.empty();
  }

  // Throws for a bad rule, and names the valid ones.
  static StepRules parse(const std::string& text);
};

struct Settings {
  bool stored = true;
  store::Sync sync = store::Sync::kNormal;
  StepRules rules;
  std::uint64_t arena_bytes = 0;
  std::uint64_t history_bytes = 0;
  bool history_bytes_is_default = true;
  std::string spill_folder;
  std::optional<net::Address> relay;  // where one is to listen

  // Throws for a bad value, and names the valid ones.
  static Settings resolve(const H5VL_stream_config_t& config);
};

}  // namespace volstream::connector
