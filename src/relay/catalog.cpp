#include "relay/catalog.hpp"

#include <set>

#include "arena/rendezvous.hpp"
#include "store/folder.hpp"

namespace volstream::relay {

void Catalog::add_folder(const std::string& folder, std::string token) {
  const std::string path = real_path(folder);
  const auto status = Paths().stat(path);
  if (!status || !S_ISDIR(status->st_mode))
    fail_system(status ? ENOTDIR : errno, "cannot serve '", folder, "'");
  folder_ = {.path = path.ends_with('/') ? path : path + '/', .tokens = {std::move(token)}};
}

std::string Catalog::add_stream(const std::string& path, std::vector<std::string> tokens) {
  std::erase(tokens, "");
  std::string name = path.substr(folder_of(path).size());
  if (const auto found = streams_.find(name);
      found != streams_.end() && found->second.path != path && found->second.is_live)
    name = path.substr(1);
  streams_[name] = {.path = path, .tokens = std::move(tokens)};
  return name;
}

void Catalog::end_stream(const std::string& name, const std::string& token, bool forgets) {
  const auto found = streams_.find(name);
  if (found == streams_.end() || std::ranges::count(found->second.tokens, token) == 0) return;
  found->second.is_live = false;
  if (forgets) streams_.erase(found);
}

std::vector<std::string> Catalog::tokens() const {
  if (folder_) return folder_->tokens;
  std::set<std::string> all;
  for (const auto& [name, stream] : streams_) all.insert(stream.tokens.begin(), stream.tokens.end());
  return {all.begin(), all.end()};
}

void Catalog::confine_process(const std::string& token) const {
  std::vector<std::string> allowed;
  if (folder_) allowed.push_back(folder_->path);
  for (const auto& [name, stream] : streams_) {
    if (std::ranges::count(stream.tokens, token) > 0)
      allowed.insert(allowed.end(), {stream.path, arena::rendezvous_path(stream.path),
                                     store::journal_path(stream.path) + '/'});
  }
  confine_paths(std::move(allowed));
}

std::optional<std::string> Catalog::find(const std::string& name, const std::string& token) const {
  if (!folder_) {
    const auto found = streams_.find(name);
    const bool is_given = found != streams_.end() && std::ranges::count(found->second.tokens, token) > 0;
    return is_given ? std::optional(found->second.path) : std::nullopt;
  }
  if (name.size() >= PATH_MAX) fail_system(ENAMETOOLONG, "no stream has a name of ", name.size(), " bytes");
  // Even a way out that leads back in is refused, since it would tell what is outside.
  const bool climbs = ('/' + name + '/').find("/../") != std::string::npos;
  std::string path = climbs || name.find('\0') != std::string::npos ? "" : real_path(folder_->path + name);
  if (!path.starts_with(folder_->path)) fail_system(EACCES, "the relay serves nothing outside its folder");
  if (const auto status = Paths().stat(path); status && !S_ISREG(status->st_mode))
    fail(Fault::kArgument, "it is not an HDF5 file");
  return path;
}

}  // namespace volstream::relay
