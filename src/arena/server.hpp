// The writer's end of the socket: a thread that admits subscribers, hears what they want and sees them die.
#pragma once

#include <sys/stat.h>

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>

#include "arena/shared_memory.hpp"
#include "arena/socket.hpp"

namespace volstream::arena {

struct Link {
  Socket socket;
  Mapping seat_memory;
  std::uint64_t woken_ticket = 0;  // only for the publisher

  [[nodiscard]] const Seat& seat() const { return seat_memory.at<Seat>(0); }
};

// A reader that has joined.
struct Peer {
  std::shared_ptr<Link> link;
  std::uint64_t first_step = 0;
  bool subscribed = false;  // if not, it only wants to hear of steps, and nothing is kept for it
  std::shared_ptr<const std::set<std::string>> patterns;  // null: so many that it is sent everything

  [[nodiscard]] std::uint64_t cursor() const { return std::max(link->seat().cursor.load(), first_step); }
  [[nodiscard]] bool has_left() const { return link->seat().cursor.load() == kNever; }
};

using Peers = std::vector<Peer>;

// Every call may be made from any thread.
class Server {
 public:
  struct Offer {
    // Whoever can open this file for reading is admitted. With none, there is no socket and no thread.
    std::string proof_path;
    std::uint64_t arena_bytes = 0;
    int arena = -1;
    int spill = -1;
    std::function<Bytes()> schema;  // runs on the server's thread
  };

  Server(Offer offer, Header& header);
  Server(const Server&) = delete;
  Server& operator=(const Server&) = delete;
  ~Server();

  [[nodiscard]] const std::string& name() const { return name_; }

  // Replaces `peers` if they have changed since `version`.
  void refresh(std::uint64_t& version, Peers& peers);
  // The same, and those who join from now on start after `step`.
  void begin_step(std::uint64_t step, std::uint64_t& version, Peers& peers);
  // Takes that back, for a step that will be written again.
  void restart_step(std::uint64_t step);
  void set_wall_time(std::uint64_t wall_time_ns) {
    wall_time_ns_.store(wall_time_ns, std::memory_order_relaxed);
  }

  // `done` is tried whenever a subscriber joins, leaves or moves on.
  bool wait_until(const Deadline& deadline, const std::function<bool(const Peers&)>& done);
  // From now on every wait is as if its deadline had passed.
  void end_waits();

 private:
  struct Client {
    Peer peer;
    bool admitted = false;
    bool joined = false;
    std::set<std::string> patterns;
    std::size_t pattern_bytes = 0;
    bool wants_everything = false;
  };

  void run();
  void admit_newcomers();
  // These two return false to drop the client.
  bool serve(Client& client);
  bool greet(Client& client, const Packet& packet);
  void add_patterns(Client& client, Decoder& in);
  void join(Client& client, Decoder& in);
  void send_schema(std::span<const Client> clients) const;
  void say_goodbye() const;
  void list_peers();
  void copy_peers(std::uint64_t& version, Peers& peers) const;

  Offer offer_;
  Header& header_;
  std::optional<struct stat> proof_;
  std::string name_ = "none";
  Socket listener_;
  Fd stop_;
  std::vector<Client> clients_;  // only for the server's thread
  std::atomic<std::uint64_t> wall_time_ns_{0};

  std::mutex mutex_;
  std::condition_variable changed_;
  Peers peers_;
  std::atomic<std::uint64_t> version_{0};
  std::uint64_t events_ = 0;
  bool waits_ended_ = false;
  std::uint64_t unbegun_step_;
  std::thread thread_;
};

}  // namespace volstream::arena
