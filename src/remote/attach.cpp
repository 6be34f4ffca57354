#include "remote/attach.hpp"

#include "remote/hosts_subscriber.hpp"
#include "remote/remote_subscriber.hpp"
#include "subscriber/local_subscriber.hpp"

namespace volstream::remote {
namespace {

using subscriber::Subscriber;

constexpr std::uint64_t kLookMs = 50;

// Null if the job's steps are to be had from its first host alone, which has whole ones in the file. `path`
// is the file's or that host's address.
std::unique_ptr<Subscriber> attach_to_hosts(const std::string& path, const arena::Address& job,
                                            const subscriber::Options& options) {
  // A later job may have other hosts.
  if (job.relays.size() < 2 || options.only_listens || (options.reopen && job.stored)) return nullptr;
  const bool is_address = net::Address::is_one(path);
  const auto attach_to_host = [&](std::size_t host) -> std::unique_ptr<Subscriber> {
    const subscriber::Options its = HostsSubscriber::options_for(options, job, host);
    if (!is_address) {
      auto local = std::make_unique<subscriber::LocalSubscriber>(path, its);
      if (local->attach(Deadline::now()) && local->hears_writer()) return local;
    }
    const auto address = net::Address::of_stream(is_address && host == 0 ? path : job.relays[host]);
    auto remote = std::make_unique<RemoteSubscriber>(
        address, is_address ? std::vector<std::string>{} : std::vector{job.token}, its);
    if (!remote->attach(Deadline::now())) fail_system(ENOENT, "'", address.text(), "' has ended");
    return remote;
  };
  std::vector<HostsSubscriber::Pointer> hosts;
  try {
    while (hosts.size() < job.relays.size()) hosts.push_back(attach_to_host(hosts.size()));
  } catch (const Error& error) {
    if (!job.stored) throw;
    warn(error.what(), ". The ranks' parts of '", path, "' are read from its file instead");
    return nullptr;
  }
  return std::make_unique<HostsSubscriber>(path, options, std::move(hosts), job.stored);
}

// Null if the writer has no relay that another host could reach.
std::unique_ptr<Subscriber> attach_to_relay(const std::string& path,
                                            const std::optional<arena::Address>& writer,
                                            const subscriber::Options& options) {
  if (!writer || writer->relays.empty()) return nullptr;
  const auto address = net::Address::of_stream(writer->relays.front());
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
    if (!remote->attach(deadline)) return nullptr;
    auto hosts = remote->job() ? attach_to_hosts(path, *remote->job(), remote->options()) : nullptr;
    return hosts ? std::move(hosts) : std::move(remote);
  }
  auto local = std::make_unique<subscriber::LocalSubscriber>(path, std::move(options));
  for (;;) {
    const bool attached = local->attach(deadline.or_at(Deadline::after_ms(kLookMs)));
    const std::optional<arena::Address>& writer = local->writer();
    try {
      if (auto hosts = writer ? attach_to_hosts(local->path(), *writer, local->options()) : nullptr)
        return hosts;
      if (attached && local->hears_writer()) return local;
      if (auto remote = attach_to_relay(local->path(), writer, local->options())) return remote;
    } catch (const Error& error) {
      // The writer may be dead: on a network filesystem, its lock can outlast its host.
      if (error.fault() != Fault::kSystem || deadline.passed()) throw;
      deadline.sleep(std::chrono::milliseconds(kLookMs));
      continue;
    }
    if (attached) return local;
    if (!deadline.passed()) continue;
    local->report_partial_stream();
    return nullptr;
  }
}

}  // namespace volstream::remote
