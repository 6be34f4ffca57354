// A copy of a large write that another thread makes for subscribers, while HDF5 puts it in the file.
#pragma once

#include "base/process.hpp"
#include "manifest/manifest.hpp"

namespace volstream::connector {

class EarlyCopy {
 public:
  // A smaller copy takes little longer than starting a thread.
  static constexpr std::size_t kMinBytes = 2 << 20;

  EarlyCopy() = default;
  EarlyCopy(ByteSpan from, std::byte* to, manifest::Payload payload)
      : payload_(payload), thread_(start_quiet_thread([=] { copy_bytes(to, from); })) {}
  EarlyCopy(const EarlyCopy&) = delete;
  EarlyCopy& operator=(const EarlyCopy&) = delete;
  ~EarlyCopy() { wait(); }

  // Where it is, once it is whole. Nothing if none was made.
  std::optional<manifest::Payload> wait() {
    if (thread_.joinable()) thread_.join();
    return payload_;
  }

 private:
  std::optional<manifest::Payload> payload_;
  std::thread thread_;
};

}  // namespace volstream::connector
