// From a TCP connection to frames: the greeting, proof of a token, and the choice of encryption and fabric.
#pragma once

#include "base/process.hpp"
#include "net/address.hpp"
#include "net/connection.hpp"

namespace volstream::net {

// Blocks, for a few times kHandshakeMs at most. Tries each of `tokens`, or with none each that the user has.
// Throws Lost if the relay cannot be reached.
std::unique_ptr<Connection> dial(const Address& relay, std::uint64_t session,
                                 std::vector<std::string> tokens);

// What a relay answers to a greeting. It is refused if `reason` is not empty.
Bytes encode_greeting(const std::string& reason);

struct Admission {
  std::unique_ptr<Connection> connection;
  std::string token;
};

// The relay's side, once the client's greeting has been read. `relay` is what it listens on. It gives up if
// `stop` becomes readable.
Admission admit(Fd socket, const Address& relay, std::span<const std::string> tokens, int stop);

}  // namespace volstream::net
