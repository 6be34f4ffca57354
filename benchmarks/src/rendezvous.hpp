// How the processes of a run find each other before the clock starts: small files in the run's folder.
#pragma once

#include <filesystem>
#include <string>

namespace bench {

// Creates `path` holding `line`. Nobody sees it half written.
void announce(const std::filesystem::path& path, const std::string& line = {});

// Waits for `path` to be announced, and returns its line.
std::string await(const std::filesystem::path& path);

}  // namespace bench
