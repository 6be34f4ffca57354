#include "store/presence.hpp"

#include <csignal>
#include <fstream>

#include "store/identity.hpp"

namespace volstream::store {
namespace {

constexpr std::chrono::microseconds kLongestPause = std::chrono::milliseconds(50);

thread_local NoWaiting* no_waiting = nullptr;

// Tells the copy of a crashed file from another mount of a live one.
bool is_known_dead(const Head& head, const Options& options) {
  const auto process = pid_t(head.writer.process);
  return !is_on_other_host(head, options) && (process <= 0 || (::kill(process, 0) != 0 && errno == ESRCH));
}

}  // namespace

std::uint64_t this_host() {
  static const std::uint64_t host = [] {
    std::string boot_id;
    std::ifstream("/proc/sys/kernel/random/boot_id") >> boot_id;
    return record_checksum(bytes_of(boot_id), 0);
  }();
  return host;
}

bool is_on_other_host(const Head& head, const Options& options) {
  return !options.is_coherent && head.writer.host != options.host;
}

bool is_elsewhere(const Head& head, File& file, const Options& options) {
  if (options.is_coherent) return false;
  if (is_on_other_host(head, options)) return true;
  const FileStatus status = file.status();
  return status.device != head.writer.device || status.inode != head.writer.inode;
}

bool is_recent(std::uint64_t time_ns, const Options& options) {
  const std::uint64_t now_ns = options.now_ns();
  return std::chrono::nanoseconds(std::max(now_ns, time_ns) - std::min(now_ns, time_ns)) <
         options.longest_silence;
}

bool was_seen_lately(const Head& head, const Options& options) {
  return is_recent(head.writer.seen_ns, options) && !is_known_dead(head, options);
}

bool may_be_writing(const Head& head, File& file, const Options& options) {
  if (!is_elsewhere(head, file, options) || is_known_dead(head, options)) return false;
  if (head.writer.is_open) return is_recent(head.writer.seen_ns, options);
  // A writer marks the file before it has a head to write, and the end of its mark may be late.
  return is_marked(file, *options.mark) && is_recent(file.status().modified_ns, options);
}

NoWaiting::NoWaiting() : outer_(std::exchange(no_waiting, this)) {}

NoWaiting::~NoWaiting() { no_waiting = outer_; }

bool Patience::pause() {
  if (no_waiting != nullptr) {
    no_waiting->was_late_ = true;
    return false;
  }
  if (!since_ns_) since_ns_ = options_.now_ns();
  if (!is_recent(*since_ns_, options_)) return false;
  options_.sleep(pause_);
  pause_ = std::min(2 * pause_, kLongestPause);
  return true;
}

}  // namespace volstream::store
