// Three ranks on one thread, with the calls of a Writer. They take turns to read and write.
#pragma once

#include <deque>

#include "store/rank_writer.hpp"
#include "store/writer.hpp"

namespace volstream::testing {

class Ranks {
 public:
  Ranks(const std::string& path, store::Writer::Mode mode, const store::Options& options)
      : writer_(path, mode, options) {
    writer_.open_to_ranks();
    const Encoder first = news();
    while (ranks_.size() < 3) ranks_.emplace_back(path, options, ranks_.size(), stamps_, first.bytes());
    size_ = writer_.size();
  }

  void read(std::uint64_t address, MutableSpan out) { ranks_[turn_ * 2 % 3].read(address, out); }

  void write(std::uint64_t address, ByteSpan bytes) {
    store::RankWriter& rank = ranks_[++turn_ % 3];
    rank.write(address, bytes);
    rank.show_writes(turn_ % 2 == 0);
    size_ = std::max(size_, address + bytes.size());
  }

  // Ranks do not clear what is cut off before a commit, since HDF5 does not count on that.
  void resize(std::uint64_t size) {
    if (size < size_) write(size, Bytes(size_ - size));
    size_ = size;
  }

  void commit_step(ByteSpan manifest) {
    take_reports();
    writer_.commit_step(manifest);
    tell();
  }

  void commit() {
    take_reports();
    writer_.commit();
    tell();
  }

  void abort() {
    for (store::RankWriter& rank : ranks_) rank.drop();
    writer_.abort();
    tell();
  }

  void checkpoint() { writer_.checkpoint(); }

  void close() {
    for (store::RankWriter& rank : ranks_) rank.leave();
    ranks_.clear();
    writer_.close();
  }

  [[nodiscard]] const store::State& state() const { return writer_.state(); }

 private:
  Encoder news() {
    Encoder out;
    writer_.tell_ranks(out);
    return out;
  }

  void tell() {
    const Encoder latest = news();
    for (store::RankWriter& rank : ranks_) rank.hear(latest.bytes());
    size_ = writer_.size();
  }

  void take_reports() {
    std::array<Encoder, 3> reports;
    for (std::size_t rank = 0; rank < reports.size(); ++rank) ranks_[rank].report(reports.at(rank));
    writer_.take_reports(std::array<ByteSpan, 3>{reports[0].bytes(), reports[1].bytes(), reports[2].bytes()},
                         size_);
  }

  store::Writer writer_;
  Stamps stamps_;
  std::deque<store::RankWriter> ranks_;
  std::uint64_t size_ = 0;
  std::size_t turn_ = 0;
};

}  // namespace volstream::testing
