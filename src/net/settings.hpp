// The environment's settings for networks, and tokens. A token is text that both ends of a connection know.
#pragma once

#include <chrono>
#include <string>
#include <vector>

namespace volstream::net {

// These two throw for a bad value, and name the valid ones.
// False if VOL_STREAM_ENCRYPT is off.
bool encrypts_beyond_loopback();
// How long each end waits for the other to come back.
std::uint64_t reconnect_ms();

std::string new_token();
// The token in a file that only its owner and group may read. A file that does not exist is made.
std::string token_in(const std::string& path);

// Where this user's own token is, unless VOL_STREAM_TOKEN gives it.
std::string own_token_path();
// What this user's relays accept.
std::string own_token();
// What this user's clients try: that, and the tokens of other relays, which are kept beside it.
std::vector<std::string> known_tokens();

}  // namespace volstream::net
