// A subscriber's side of all the arenas that it takes a stream from: one, or one for each rank of an MPI job.
#pragma once

#include "arena/reader.hpp"

namespace volstream::arena {

// A step's messages, one from each arena.
struct Messages {
  Message first;
  std::vector<std::unique_ptr<Message>> others;

  const Message& operator[](std::size_t index) const { return index == 0 ? first : *others[index - 1]; }
  [[nodiscard]] std::uint64_t bytes() const;
};

// Its calls are those of a Reader. The first arena leads: it is joined last, so that its writer counts only
// subscribers that every rank knows of, and it alone is told of acknowledgements.
class Feed {
 public:
  using Result = Reader::Result;

  // `ranks` says which of a job's ranks are wanted, and is empty for all. Null if the first of them cannot be
  // reached.
  static std::unique_ptr<Feed> connect(const std::string& file_path, const Address& address,
                                       const std::vector<bool>& ranks);

  std::optional<Reader::Joined> join(std::span<const std::string> patterns, bool as_subscriber,
                                     std::uint64_t from_step);
  std::optional<Bytes> schema() { return lead_->schema(); }

  // For a step that wait_for() has found.
  bool take(std::uint64_t step, Messages& messages);
  Result wait_for(std::uint64_t step, const Deadline& deadline) {
    return others_.empty() ? lead_->wait_for(step, deadline) : wait_for_ranks(step, deadline);
  }
  void advance(std::uint64_t step);
  void keep_from(std::uint64_t step);
  void set_standing(Standing standing);
  void acknowledge(std::uint64_t step) { lead_->acknowledge(step); }

  [[nodiscard]] std::uint64_t next_step() const;
  [[nodiscard]] std::uint64_t discard_beyond() const {
    return has_rank_zero_ ? lead_->discard_beyond() : kNever;
  }
  // Also if any rank has died.
  bool writer_is_gone();
  [[nodiscard]] bool writer_closed() const { return lead_->writer_closed() && !giving_up_; }

 private:
  Result wait_for_ranks(std::uint64_t step, const Deadline& deadline);

  std::string file_path_;
  std::unique_ptr<Reader> lead_;
  std::vector<std::unique_ptr<Reader>> others_;
  bool is_stored_ = true;
  bool has_rank_zero_ = true;
  bool lacks_ranks_ = false;           // so only the file has whole steps
  std::optional<Deadline> giving_up_;  // set once a rank has died
};

}  // namespace volstream::arena
