#include "arena/feed.hpp"

namespace volstream::arena {
namespace {

// How often a subscriber that waits for the first rank looks whether another has died.
constexpr std::uint64_t kLookAtRanksMs = 200;
// Rank 0 may still commit the step that a rank had finished when it died.
constexpr std::uint64_t kLastCommitMs = 5000;

}  // namespace

std::uint64_t Messages::bytes() const {
  std::uint64_t total = first.size();
  for (const auto& message : others) total += message->size();
  return total;
}

std::unique_ptr<Feed> Feed::connect(const std::string& file_path, const Address& address,
                                    const std::vector<bool>& ranks) {
  if (!ranks.empty() && ranks.size() != address.ranks.size()) return nullptr;  // it is another job
  auto feed = std::make_unique<Feed>();
  feed->file_path_ = file_path;
  feed->is_stored_ = address.stored;
  feed->has_rank_zero_ = ranks.empty() || ranks.front();
  Address one{.stored = address.stored, .socket = address.socket, .user = address.user};
  for (std::size_t rank = 0; rank < std::max<std::size_t>(address.ranks.size(), 1); ++rank) {
    if (!ranks.empty() && !ranks[rank]) continue;
    if (rank > 0) one.socket = address.ranks[rank].socket;
    auto reader = Reader::connect(file_path, one);
    if (!reader) {
      feed->lacks_ranks_ = true;
      feed->others_.clear();
      break;
    }
    (feed->lead_ ? feed->others_.emplace_back() : feed->lead_) = std::move(reader);
  }
  return feed->lead_ ? std::move(feed) : nullptr;
}

std::optional<Reader::Joined> Feed::join(std::span<const std::string> patterns, bool as_subscriber,
                                         std::uint64_t from_step) {
  if (lacks_ranks_ && !is_stored_ && !patterns.empty() && !lead_->writer_is_gone()) {
    fail(
        Fault::kUnsupported, "'", file_path_,
        "' has no file, and some of its ranks cannot be reached from here. If they are on other hosts, start "
        "the job with VOL_STREAM_NA set to an address that this host can reach");
  }
  std::uint64_t captured_step = 0;
  for (const auto& reader : others_) {
    if (const auto joined = reader->join(patterns, as_subscriber, from_step))
      captured_step = std::max(captured_step, joined->captured_step);
  }
  auto joined = lead_->join(lacks_ranks_ ? patterns.first(0) : patterns, as_subscriber, from_step);
  if (joined) joined->captured_step = std::max(joined->captured_step, captured_step);
  return joined;
}

Feed::Result Feed::wait_for_ranks(std::uint64_t step, const Deadline& deadline) {
  Result result = Result::kTimeout;
  while ((result = lead_->wait_for(step, deadline.or_at(Deadline::after_ms(kLookAtRanksMs)))) ==
         Result::kTimeout) {
    if (writer_is_gone()) return lead_->next_step() > step ? wait_for_ranks(step, deadline) : Result::kEnded;
    if (deadline.passed()) return result;
  }
  for (auto reader = others_.begin(); result == Result::kAbsent && reader != others_.end(); ++reader) {
    result = (*reader)->wait_for(step, deadline);
    if (result != Result::kEnded) continue;
    if (is_stored_) return Result::kAbsent;
    giving_up_ = Deadline::now();
  }
  return result;
}

bool Feed::take(std::uint64_t step, Messages& messages) {
  const auto takes = [&](Reader& reader, Message& message) {
    return reader.take(step, Deadline::now(), message) == Result::kTaken;
  };
  bool is_whole = !(lacks_ranks_ && is_stored_) && takes(*lead_, messages.first);
  for (auto reader = others_.begin(); is_whole && reader != others_.end(); ++reader)
    is_whole = takes(**reader, *messages.others.emplace_back(std::make_unique<Message>()));
  if (is_whole) return true;
  messages.first.reset();
  messages.others.clear();
  return false;
}

void Feed::advance(std::uint64_t step) {
  lead_->advance(step);
  for (const auto& reader : others_) reader->advance(step);
}

void Feed::keep_from(std::uint64_t step) {
  lead_->keep_from(step);
  for (const auto& reader : others_) reader->keep_from(step);
}

void Feed::set_standing(Standing standing) {
  lead_->set_standing(standing);
  for (const auto& reader : others_) reader->set_standing(standing);
}

std::uint64_t Feed::next_step() const {
  std::uint64_t step = lead_->next_step();
  for (const auto& reader : is_stored_ ? std::span(others_).first(0) : std::span(others_))
    step = std::min(step, reader->next_step());
  return step;
}

bool Feed::writer_is_gone() {
  const auto has_died = [](const auto& reader) {
    return reader->writer_is_gone() && !reader->writer_closed();
  };
  if (lead_->writer_is_gone()) return true;
  if (!giving_up_ && std::ranges::any_of(others_, has_died)) giving_up_ = Deadline::after_ms(kLastCommitMs);
  return giving_up_ && giving_up_->passed();
}

}  // namespace volstream::arena
