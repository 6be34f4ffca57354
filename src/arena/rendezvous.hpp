// "<file>.vsgroup", which tells readers how to reach a live writer. It holds lines of text:
//
//   vol-stream 1
//   store file|none
//   socket NAME|none
//   inode NUMBER            of the stored file
//   rank HOST NAME          for each rank of an MPI job, in order: the number of its host, and its socket
//   token TEXT              with relays
//   relay "ADDRESS"         for each host, in order; a backslash escapes a quote or another
//   end
//
// It counts only while its writer holds a lock on it, and is empty while that writer is still starting.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/held_file.hpp"
#include "base/permissions.hpp"

namespace volstream::arena {

std::string rendezvous_path(const std::string& file_path);

struct Address {
  struct Rank {
    std::size_t host = 0;  // rank 0's is 0
    std::string socket;
  };

  bool stored = true;
  std::string socket;  // empty while the writer is starting
  unsigned user = 0;
  std::uint64_t inode = 0;
  std::string token;
  std::vector<std::string> relays;
  std::vector<Rank> ranks;  // empty unless an MPI job writes it
};

// How long a writer may take between claiming a path and having a file there, when that means recovering it.
inline constexpr std::uint64_t kStartingWriterMs = 10'000;

// Nothing if no writer is alive, or if this process may not know.
std::optional<Address> find_writer(const std::string& file_path);
// The same, but a writer that has claimed the path and has yet to make or recover its file is given time.
std::optional<Address> find_started_writer(const std::string& file_path);

// The writer's claim on a path.
class Rendezvous {
 public:
  // Throws if another writer has it. Until announce(), it gives no more than `mode`.
  explicit Rendezvous(const std::string& file_path, Paths paths = {}, mode_t mode = 0666);
  Rendezvous(const Rendezvous&) = delete;
  Rendezvous& operator=(const Rendezvous&) = delete;
  ~Rendezvous();

  // `file` is the stored file's, if there is one.
  void announce(const Address& address, const std::optional<Permissions>& file);

  [[nodiscard]] const std::string& path() const { return path_; }

 private:
  [[nodiscard]] struct stat status() const;

  Paths paths_;
  std::string path_;
  std::unique_ptr<HeldFile> file_;
};

}  // namespace volstream::arena
