#include "remote/attach.hpp"

#include "remote/remote_subscriber.hpp"
#include "subscriber/local_subscriber.hpp"

namespace volstream::remote {
namespace {

using subscriber::Subscriber;

constexpr std::uint64_t kLookMs = 50;

// Null if the writer has no relay that another host could reach.
std::unique_ptr<Subscriber> attach_to_relay(const std::string& path, const subscriber::Options& options) {
  const auto writer = arena::find_writer(path);
  if (!writer || writer->relay.empty()) return nullptr;
  const auto address = net::Address::of_stream(writer->relay);
  if (net::is_loopback(address.host)) return nullptr;
  auto remote = std::make_unique<RemoteSubscriber>(address, std::vector{writer->token}, options);
  try {
    return remote->attach(Deadline::now()) ? std::move(remote) : nullptr;
  } catch (const Error& error) {
    if (!writer->stored) throw;
    warn(error.what(), ". '", path, "' is followed through its journal instead");
    return nullptr;
  }
}

}  // namespace

std::unique_ptr<Subscriber> attach(const std::string& path, subscriber::Options options,
                                   const Deadline& deadline) {
  if (net::Address::is_one(path)) {
    auto remote = std::make_unique<RemoteSubscriber>(net::Address::of_stream(path),
                                                     std::vector<std::string>{}, options);
    return remote->attach(deadline) ? std::move(remote) : nullptr;
  }
  auto local = std::make_unique<subscriber::LocalSubscriber>(path, std::move(options));
  for (;;) {
    const bool attached = local->attach(deadline.or_at(Deadline::after_ms(kLookMs)));
    if (attached && local->hears_writer()) return local;
    if (auto remote = attach_to_relay(local->path(), local->options())) return remote;
    if (attached) return local;
    if (!deadline.passed()) continue;
    local->report_partial_stream();
    return nullptr;
  }
}

}  // namespace volstream::remote
