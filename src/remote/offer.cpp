#include "remote/offer.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>

#include <csignal>

#include "base/paths.hpp"
#include "net/protocol.hpp"
#include "net/settings.hpp"
#include "store/records.hpp"

namespace volstream::remote {
namespace {

constexpr std::uint64_t kStartMs = 30'000;

std::string socket_name_for(const net::Address& listen) {
  static const std::uint64_t process = random_id();
  const std::string kind = concat(listen.text(), net::encrypts_beyond_loopback(),
                                  listen.port.value_or(0) == 0 ? process + unsigned(::getpid()) : 0);
  return concat("vol-stream-relay-", net::kProtocolVersion, "-", ::geteuid(), "-", std::hex,
                store::record_checksum(bytes_of(kind), 0));
}

// Found as the library is loaded, since its path may be relative to a folder that the program later leaves.
// NOLINTNEXTLINE(cert-err58-cpp, bugprone-throwing-static-initialization)
const std::string* const relay_program = new std::string([] {
  Dl_info library{};
  ::dladdr(&relay_program, &library);
  const bool is_known = library.dli_fname != nullptr && *library.dli_fname != '\0';
  return is_known ? folder_of(real_path(library.dli_fname)) + PROGRAM_FROM_LIBRARY : "";
}());

// Returns once the relay listens. It is no child of this process by then, so the program never waits for it.
void start_relay(const net::Address& listen, const std::string& socket_name) {
  std::array<int, 2> ends{};
  Fd output = Fd::parent_only([&] { return ::pipe2(ends.data(), O_CLOEXEC) == 0 ? ends[1] : -1; });
  if (!output) fail_system(errno, "cannot start a relay");
  const Fd input(ends[0]);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_adddup2(&files, output.get(), STDERR_FILENO);
  posix_spawn_file_actions_addopen(&files, STDIN_FILENO, "/dev/null", O_RDWR, 0);
  posix_spawn_file_actions_adddup2(&files, STDIN_FILENO, STDOUT_FILENO);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_setsigmask(&attributes, &none);
  // In a session of its own, Ctrl-C on the writer leaves it to serve what was committed.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSID);
  const std::string address = listen.text();
  const std::array<const char*, 5> words{"h5stream", "relay", address.c_str(), socket_name.c_str(), nullptr};
  pid_t child = 0;
  const int error_number = ::posix_spawn(&child, relay_program->c_str(), &files, &attributes,
                                         const_cast<char**>(words.data()), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  if (error_number != 0) fail_system(error_number, "cannot start the relay '", *relay_program, "'");
  output = {};

  std::string complaint;
  std::array<char, 1024> buffer{};
  while (const ssize_t size = checked_call([&] { return ::read(input.get(), buffer.data(), buffer.size()); },
                                           "cannot start a relay"))
    complaint.append(buffer.data(), std::size_t(size));
  while (::waitpid(child, nullptr, 0) < 0 && errno == EINTR) {
  }
  // The loader, for one, may warn of other things.
  constexpr std::string_view kPrefix = "h5stream: ";
  if (const std::size_t at = complaint.find(kPrefix); at != std::string::npos)
    fail(Fault::kState, "the relay for VOL_STREAM_NA did not start: ",
         complaint.substr(at + kPrefix.size(), complaint.find('\n', at) - at - kPrefix.size()));
}

std::string owner_token() try { return net::own_token(); } catch (const Error& error) {
  if (error.fault() != Fault::kSystem) throw;
  warn(error.what(), ". Only those who can read the stream's .vsgroup file can use its relay");
  return "";
}

}  // namespace

Offer::Offer(const net::Address& listen, const std::string& path, std::string token)
    : token_(std::move(token)) {
  const std::string socket_name = socket_name_for(listen);
  Encoder offer;
  for (const std::string& text : {path, token_, owner_token()}) offer.text(text);
  // The relay that is found may be just ending.
  for (int starts = 0; !try_offer(socket_name, offer.bytes()); ++starts) {
    if (starts == 3)
      fail(Fault::kState, "the relay '", *relay_program,
           "' ends as soon as it is started; run it by hand to see why");
    start_relay(listen, socket_name);
  }
}

bool Offer::try_offer(const std::string& socket_name, ByteSpan offer) {
  using Result = arena::Socket::Result;
  relay_ = arena::Socket::connect(socket_name);
  if (!relay_) return false;
  if (relay_.peer_user() != ::geteuid())
    fail_system(EPERM, "another user has taken the relay's socket '", socket_name, "'");
  relay_.send(arena::Verb::kRelay, offer);
  arena::Packet answer;
  const Deadline deadline = Deadline::after_ms(kStartMs);
  for (Result result{}; (result = relay_.receive(answer)) != Result::kDone; relay_.wait(false, deadline)) {
    if (result == Result::kClosed) return false;
    if (deadline.passed())
      fail_system(ETIMEDOUT, "the relay for VOL_STREAM_NA does not answer; it may be stopped");
  }
  address_ = text_of(answer.body);
  return true;
}

}  // namespace volstream::remote
