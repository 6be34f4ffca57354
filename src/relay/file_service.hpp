// The bytes of a file at any of its commits, for a client that opens it in HDF5.
#pragma once

#include "net/protocol.hpp"
#include "remote/messages.hpp"

namespace volstream::relay {

class FileService {
 public:
  // With no path, it is a stream that is not offered.
  explicit FileService(const std::optional<std::string>& path);

  [[nodiscard]] const std::string& path() const { return path_; }
  // The answer to kOpenFile.
  void describe(Encoder& answer) const;
  // For kSurvey, kCommits and kRead.
  void answer(net::Verb verb, Decoder& in, Encoder& answer);

 private:
  void survey(Encoder& answer);
  void list(Decoder& in, Encoder& answer);
  void read(Decoder& in, Encoder& answer);

  std::string path_;
  remote::FileKind kind_ = remote::FileKind::kMissing;
  std::uint64_t id_ = 0;
  std::unique_ptr<store::File> plain_;
  // One for each request, since each mostly moves forward.
  std::unique_ptr<store::Snapshot> newest_;
  std::unique_ptr<store::Snapshot> listed_;
  std::unique_ptr<store::Snapshot> read_;
  Bytes buffer_;
};

}  // namespace volstream::relay
