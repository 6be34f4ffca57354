#include "net/settings.hpp"

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <charconv>
#include <filesystem>
#include <iomanip>

#include "base/process.hpp"

namespace volstream::net {
namespace {

namespace fs = std::filesystem;

// Whoever sees a handshake can test guesses against it, so a token must be beyond guessing.
constexpr std::size_t kMinTokenBytes = 32;
constexpr std::size_t kMaxTokenBytes = 1024;
constexpr std::uint64_t kDefaultReconnectSeconds = 60;

std::string checked(std::string_view text, const std::string& source) {
  constexpr std::string_view kSpace = " \t\r\n";
  text.remove_prefix(std::min(text.find_first_not_of(kSpace), text.size()));
  text = text.substr(0, text.find_last_not_of(kSpace) + 1);
  if (text.size() < kMinTokenBytes || text.size() > kMaxTokenBytes) {
    fail(Fault::kArgument, "the token in ", source, " has ", text.size(), " characters; it needs ",
         kMinTokenBytes, " to ", kMaxTokenBytes);
  }
  return std::string(text);
}

std::string read_token(const std::string& path, bool must_be_private) {
  const Fd fd(checked_call([&] { return ::open(path.c_str(), O_RDONLY | O_CLOEXEC); },
                           "cannot read the token '", path, "'"));
  struct stat status{};
  if (must_be_private && (::fstat(fd.get(), &status) != 0 || (status.st_mode & S_IRWXO) != 0))
    fail(Fault::kArgument, "every user may read the token '", path, "'; remove it, and a new one is made");
  Bytes bytes(2 * kMaxTokenBytes);
  bytes.resize(fd.read_at(0, bytes, path));
  return checked(text_of(bytes), concat("'", path, "'"));
}

fs::path token_folder() {
  if (const std::string folder = environment_variable("XDG_CONFIG_HOME"); !folder.empty())
    return fs::path(folder) / "vol-stream";
  if (environment_variable("HOME").empty())
    fail(Fault::kArgument, "there is no folder for tokens; set HOME or VOL_STREAM_TOKEN");
  return fs::path(environment_variable("HOME")) / ".config/vol-stream";
}

}  // namespace

bool encrypts_beyond_loopback() {
  const std::string value = environment_variable("VOL_STREAM_ENCRYPT");
  if (!value.empty() && value != "on" && value != "off")
    fail(Fault::kArgument, "VOL_STREAM_ENCRYPT is '", value, "'; the valid values are on, off");
  return value != "off";
}

std::uint64_t reconnect_ms() {
  const std::string value = environment_variable("VOL_STREAM_RECONNECT_SECONDS");
  std::uint32_t seconds = kDefaultReconnectSeconds;
  const auto [rest, error] = std::from_chars(value.data(), value.data() + value.size(), seconds);
  if (!value.empty() && (error != std::errc{} || *rest != '\0'))
    fail(Fault::kArgument, "VOL_STREAM_RECONNECT_SECONDS is '", value,
         "'; it must be a whole number of seconds");
  return std::uint64_t{1000} * seconds;
}

std::string new_token() {
  std::string token;
  for (int word = 0; word < 4; ++word)
    token += concat(std::hex, std::setfill('0'), std::setw(16), random_id());
  return token;
}

std::string token_in(const std::string& path) {
  if (::access(path.c_str(), F_OK) != 0) {
    std::error_code ignored;  // making the file then says why
    fs::create_directories(fs::path(path).parent_path(), ignored);
    // It appears whole, and of two processes that make one, both use the first.
    std::string partial = path + ".XXXXXX";
    const Fd fd(::mkostemp(partial.data(), O_CLOEXEC));
    if (!fd) fail_system(errno, "cannot create the token '", path, "'");
    const std::unique_ptr<const char, int (*)(const char*)> removal(partial.c_str(), ::unlink);
    fd.write_at(0, bytes_of(new_token() + '\n'), path);
    if (::fdatasync(fd.get()) != 0 || (::link(partial.c_str(), path.c_str()) != 0 && errno != EEXIST))
      fail_system(errno, "cannot create the token '", path, "'");
  }
  return read_token(path, true);
}

std::string own_token_path() {
  return environment_variable("VOL_STREAM_TOKEN").empty() ? token_folder() / "own.token" : "";
}

std::string own_token() {
  const std::string path = own_token_path();
  return path.empty() ? checked(environment_variable("VOL_STREAM_TOKEN"), "VOL_STREAM_TOKEN")
                      : token_in(path);
}

std::vector<std::string> known_tokens() {
  if (own_token_path().empty()) return {own_token()};
  std::vector<std::string> tokens;
  std::error_code no_folder;
  for (const auto& entry : fs::directory_iterator(token_folder(), no_folder)) {
    if (entry.path().extension() == ".token") tokens.push_back(read_token(entry.path(), false));
  }
  std::ranges::sort(tokens);
  return tokens;
}

}  // namespace volstream::net
