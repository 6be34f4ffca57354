// A relay's first process. It only listens: each client gets a process of its own, which ends when this does.
#pragma once

#include "relay/catalog.hpp"
#include "relay/settings.hpp"

namespace volstream::relay {

// Is told the address at which clients reach the relay, once it listens.
using Listening = std::function<void(const net::Address&)>;

// Serves until SIGINT or SIGTERM.
void serve(const Settings& settings, Catalog catalog, const Listening& listening);

// Serves the streams that writers offer on a Unix socket, until they have gone and so have their subscribers.
// Returns at once if another relay has that socket.
void serve_writers(const Settings& settings, const std::string& socket_name, const Listening& listening);

// Closes every descriptor but the standard three and these.
void close_all_but(std::initializer_list<int> kept);

}  // namespace volstream::relay
