// The requests of a client that has proved a token.
#pragma once

#include "relay/catalog.hpp"
#include "relay/file_service.hpp"
#include "relay/follow_service.hpp"
#include "relay/settings.hpp"

namespace volstream::relay {

class Service {
 public:
  Service(const Settings& settings, const Catalog& catalog, std::string token)
      : settings_(settings), catalog_(catalog), token_(std::move(token)) {}

  // Returns when the client leaves. Throws net::Lost if it goes without a word.
  void serve(net::Connection& connection);
  // False if there is nothing for the client to come back to.
  bool lose_client();
  [[nodiscard]] const std::string& token() const { return token_; }

 private:
  void handle(const net::Frame& frame, net::Connection& connection);
  void answer(net::Verb verb, Decoder& in, Encoder& answer);
  void follow(Decoder& in, Encoder& answer);

  const Settings& settings_;
  const Catalog& catalog_;
  std::string token_;
  std::optional<FollowService> follower_;
  bool has_followed_ = false;
  std::optional<FileService> file_;
  Encoder answer_;
};

}  // namespace volstream::relay
