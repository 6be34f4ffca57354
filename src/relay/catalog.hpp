// Which streams a relay serves, and to which tokens.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

namespace volstream::relay {

class Catalog {
 public:
  // Everything under a folder, by its path from there.
  void add_folder(const std::string& folder, std::string token);
  // One stream, to any of `tokens`. Returns its name: its file's, or its whole path if that is taken.
  std::string add_stream(const std::string& path, std::vector<std::string> tokens);
  // Lets another stream take its name, or with `forgets` drops it; unless it has been added again since.
  void end_stream(const std::string& name, const std::string& token, bool forgets);

  [[nodiscard]] bool is_empty() const { return !folder_ && streams_.empty(); }
  [[nodiscard]] std::vector<std::string> tokens() const;
  // Keeps this process from ever opening a file that the token does not give.
  void confine_process(const std::string& token) const;
  // The real path of a stream, which need not exist. Nothing if it is not offered. Throws if it is forbidden.
  [[nodiscard]] std::optional<std::string> find(const std::string& name, const std::string& token) const;

 private:
  struct Stream {
    std::string path;
    std::vector<std::string> tokens;
    bool is_live = true;
  };

  std::optional<Stream> folder_;  // its path ends with a slash
  std::map<std::string, Stream> streams_;
};

}  // namespace volstream::relay
