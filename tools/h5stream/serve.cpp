// serve, and the relay that a writer starts.
#include <sys/resource.h>

#include <iostream>

#include "base/error.hpp"
#include "commands.hpp"
#include "net/settings.hpp"
#include "relay/server.hpp"
#include "terminal.hpp"

namespace volstream::cli {
namespace {

// Each client takes a descriptor, and so does each stream that a writer offers.
relay::Settings prepared(relay::Settings settings) {
  rlimit descriptors{};
  ::getrlimit(RLIMIT_NOFILE, &descriptors);
  descriptors.rlim_cur = descriptors.rlim_max;
  ::setrlimit(RLIMIT_NOFILE, &descriptors);
  settings.verify = [](const std::string& path) { return check_stream(path, [](double) {}); };
  return settings;
}

}  // namespace

int serve(const std::string& folder, const relay::Settings& settings,
          const std::optional<std::string>& token_file) {
  relay::Catalog catalog;
  catalog.add_folder(folder, token_file ? net::token_in(*token_file) : net::own_token());
  relay::serve(prepared(settings), std::move(catalog), [&](const net::Address& address) {
    const std::string token_path = token_file ? *token_file : net::own_token_path();
    std::cout << "serving '" << printable(folder) << "' at " << printable(address.text())
              << "\nclients need the token in "
              << (token_path.empty() ? "VOL_STREAM_TOKEN" : "'" + printable(token_path) + "'")
              << std::endl;  // NOLINT(performance-avoid-endl)
  });
  return kSuccess;
}

int relay_for_writers(const std::string& listen, const std::string& socket_name) {
  relay::close_all_but({});
  if (checked_call(::fork, "cannot start a process") != 0) return kSuccess;
  // The writer waits until standard error closes.
  relay::serve_writers(prepared({.listen = net::Address::to_listen_on(listen)}), socket_name,
                       [](const net::Address&) { ::dup2(STDOUT_FILENO, STDERR_FILENO); });
  return kSuccess;
}

}  // namespace volstream::cli
