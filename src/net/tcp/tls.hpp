// The TLS link, on OpenSSL.
#pragma once

#include "net/link.hpp"

namespace volstream::net {

std::unique_ptr<Tls> start_tls(bool as_client, std::span<const std::string> tokens);

}  // namespace volstream::net
