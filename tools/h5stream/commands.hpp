// The commands. Each returns its exit status, or throws.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "relay/settings.hpp"

namespace volstream::cli {

enum ExitStatus : std::uint8_t {
  kSuccess = 0,
  kFailure = 1,
  kUsage = 2,
  kDamaged = 3,  // the file or its history fails a check
  kBusy = 4,     // a writer has the file
  kCrashed = 5,  // the stream that was followed broke off
};

int run(const std::vector<std::string>& command, const std::optional<std::string>& step_on);

int list(const std::string& path, bool json);
int schema(const std::string& path, bool json);
int tail(const std::string& path, std::optional<std::uint64_t> max_steps,
         std::optional<std::uint64_t> from_step, double wait_seconds, bool json);

int export_steps(const std::string& path, const std::string& out, std::optional<std::uint64_t> step, bool all,
                 bool force);

int verify(const std::string& path);
// What `verify` says of an intact stream on this host.
std::string check_stream(const std::string& path, const std::function<void(double)>& progress);
int recover(const std::string& path, bool dry_run);
int prune(const std::string& path, std::uint64_t keep);
int revert(const std::string& path, std::uint64_t step);

int serve(const std::string& folder, const relay::Settings& settings,
          const std::optional<std::string>& token_file);
// What VOL_STREAM_NA starts. It returns at once, and leaves the relay running.
int relay_for_writers(const std::string& listen, const std::string& socket_name);

int view_stream(const std::string& path, std::uint16_t port, double wait_seconds, bool opens_browser);

// `connector` is what HDF5_VOL_CONNECTOR was when this program started.
int doctor(const std::optional<std::string>& python, const std::string& connector);

// Recovers the file if its writer died, and returns what was done. Empty if there was no need.
std::string recover_if_crashed(const std::string& path);

}  // namespace volstream::cli
