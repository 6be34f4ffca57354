// One client's process in a relay. Whatever that client makes of it, it reaches no other client.
#pragma once

#include "arena/socket.hpp"
#include "relay/catalog.hpp"
#include "relay/settings.hpp"

namespace volstream::relay {

// What a session tells its server, as the one byte of a packet. The server hands it connections the same way.
enum class Presence : std::uint8_t { kAway, kStranger, kServed };

// Serves the client on `socket`, whose greeting has been read, and then its later connections, which the
// server sends over `server`.
void run_session(Fd socket, const arena::Socket& server, const Settings& settings, const Catalog& catalog);

}  // namespace volstream::relay
