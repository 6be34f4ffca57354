#include "arena/publisher.hpp"

namespace volstream::arena {
namespace {

// Looking at the seats costs cache misses and a fence, so small steps share one look.
constexpr std::uint64_t kReclaimEveryBytes = 128 << 10;
// Small writes share a block of about the size that the last step had, within these bounds.
constexpr std::uint64_t kMinBlockBytes = 1024;
constexpr std::uint64_t kMaxSharedBlockBytes = 1 << 20;
// A stream that needs more than one huge page gets its memory in those.
constexpr std::uint64_t kPrefaultBytes = 256 << 10;
constexpr std::uint64_t kLargePrefaultBytes = 2 << 20;
// With a file to catch up from, unread steps get only this share of the arena, or this many steps. More would
// make a stopped subscriber cost the writer memory and page faults.
constexpr std::uint64_t kBacklogShare = 16;
constexpr std::uint64_t kBacklogSteps = 4;

// ThreadSanitizer does not model fences, and needs none here: a pin orders nothing until it is released.
void full_fence() {
#ifndef __SANITIZE_THREAD__
  std::atomic_thread_fence(std::memory_order_seq_cst);
#endif
}

Standing standing_of(const Peer& peer) { return Standing(peer.link->seat().standing.load()); }

bool is_present(const Peer& peer) { return !peer.has_left() && standing_of(peer) != Standing::kAway; }

// Whether a full spill makes the writer wait for it, rather than drop its steps.
bool holds_spill(const Peer& peer, bool writer_blocks) {
  const Standing standing = standing_of(peer);
  return standing == Standing::kLocal ||
         (standing == Standing::kRelayed && writer_blocks && peer.link->seat().acknowledged.load() != 0);
}

bool is_met(Publisher::Goal goal, const Peers& peers) {
  return std::ranges::all_of(peers, [&](const Peer& peer) {
    const std::uint64_t acknowledged = peer.link->seat().acknowledged.load();
    const bool acknowledged_enough =
        acknowledged == 0 || std::max(acknowledged - 1, peer.first_step) >= goal.acknowledged;
    const bool read_enough =
        !peer.subscribed || peer.cursor() >= goal.read || !holds_spill(peer, goal.blocks);
    return !is_present(peer) || (acknowledged_enough && read_enough);
  });
}

}  // namespace

Publisher::Publisher(Settings settings)
    : slots_(slot_count(settings.arena_bytes)),
      spill_bytes_(settings.spill_bytes),
      allocator_({first_block(settings.arena_bytes), settings.arena_bytes / kLine * kLine}),
      prefaulted_(first_block(settings.arena_bytes)),
      step_(settings.next_step) {
  const Fd memory = create_shared_memory("vol-stream-arena", settings.arena_bytes);
  memory_ = Mapping(memory, settings.arena_bytes, true);
  if (!settings.proof_path.empty()) read_only_ = read_only_twin(memory);
  header().next_step.store(step_);
  header().discard_beyond.store(kNever);
  if (settings.spill_folder) spill_.emplace(*settings.spill_folder, header());
  server_ = std::make_unique<Server>(Server::Offer{.proof_path = std::move(settings.proof_path),
                                                   .arena_bytes = settings.arena_bytes,
                                                   .arena = read_only_.get(),
                                                   .spill = spill_ ? spill_->read_only().get() : -1,
                                                   .schema = std::move(settings.schema)},
                                     header());
}

void Publisher::set_policy(Policy policy, std::uint64_t reserve_steps) {
  policy_ = policy;
  reserve_steps_ = reserve_steps;
  header().discard_beyond.store(policy == Policy::kDiscard ? std::max<std::uint64_t>(reserve_steps, 1)
                                                           : kNever);
}

void Publisher::start_step() {
  server_->begin_step(step_, peers_version_, peers_);
  if (audience_version_ != peers_version_) {
    audience_version_ = peers_version_;
    audience_.clear();
    std::ranges::copy_if(peers_, std::back_inserter(audience_),
                         [](const Peer& peer) { return !peer.has_left(); });
  }
  begun_ = true;
  const bool slot_is_taken = !queue_.empty() && queue_.front().step + slots_ <= step_;
  if (slot_is_taken) reclaim(1 + queue_.size() / 256);
}

std::optional<Publisher::Room> Publisher::extend_elsewhere(std::size_t size) {
  if (!spilling_) {
    if (open_block(size)) return extend(size);
    if (!spill_) return std::nullopt;
    spill_open_message();
  }
  flush_bounce();
  bounce_.resize(size);
  size_ = round_up(size_, kLine) + size;
  return Room{.offset = size_ - size, .data = bounce_.data()};
}

std::optional<std::uint64_t> Publisher::append(ByteSpan bytes) {
  if (spill_ && !spilling_ && round_up(size_, kLine) + bytes.size() > limit_ && !open_block(bytes.size())) {
    spill_open_message();
  }
  if (spilling_) {
    flush_bounce();
    const std::uint64_t offset = round_up(size_, kLine);
    spill_->write(offset, bytes);
    size_ = offset + bytes.size();
    return offset;
  }
  const auto room = extend(bytes.size());
  if (!room) return std::nullopt;
  copy_bytes(room->data, bytes);
  return room->offset;
}

bool Publisher::open_block(std::uint64_t size) {
  close_block();
  size = round_up(size, kLine);
  // A large write's block has room for what follows it too, which is usually just the descriptor.
  const std::uint64_t rest = std::max(expected_size_ > size_ ? expected_size_ - size_ : size_, size);
  const std::uint64_t roomy =
      std::max(size, std::min(round_up(rest, kLine), kMaxSharedBlockBytes)) + kMinBlockBytes;
  const auto block = take(std::max(size, std::min(roomy, size + memory_.bytes().size() / 8 / kLine * kLine)));
  if (!block) return false;
  if (block->end > prefaulted_) {
    const std::uint64_t end = std::min<std::uint64_t>(
        round_up(block->end, block->end > kLargePrefaultBytes ? kLargePrefaultBytes : kPrefaultBytes),
        memory_.bytes().size());
    memory_.prefault(prefaulted_, end - prefaulted_);
    prefaulted_ = end;
  }
  blocks_.push_back(*block);
  parts_.push_back({.start = size_, .offset = block->begin});
  shift_ = block->begin - size_;
  limit_ = size_ + block->size();
  return true;
}

// Returns the unused end of the last block.
void Publisher::close_block() {
  size_ = round_up(size_, kLine);
  if (limit_ > size_) {
    allocator_.give_back({size_ + shift_, blocks_.back().end});
    blocks_.back().end = size_ + shift_;
  }
  limit_ = size_;
}

std::optional<Range> Publisher::take(std::uint64_t size) {
  if (taken_since_reclaim_ + size >= kReclaimEveryBytes) reclaim(0);
  if (size > memory_.bytes().size() && !spill_) return std::nullopt;
  if (!spill_) {
    const std::uint64_t backlog =
        std::max(memory_.bytes().size() / kBacklogShare, kBacklogSteps * expected_size_);
    const bool writer_waits = policy_ == Policy::kBlock && queue_.size() <= reserve_steps_ + 1;
    while (!writer_waits && allocator_.used() > backlog && queue_.size() > kBacklogSteps) {
      reclaim(1 + queue_.size() / 256);
    }
  }
  auto block = allocator_.take(size);
  for (std::size_t evict = 0; !block && (evict == 0 || !queue_.empty()); evict = 1 + queue_.size() / 256) {
    reclaim(evict);
    block = allocator_.take(size);
  }
  return block;
}

// Retires the steps that every reader has passed, and at least `evict` of the oldest.
void Publisher::reclaim(std::size_t evict) {
  server_->refresh(peers_version_, peers_);
  taken_since_reclaim_ = 0;
  const std::uint64_t lag = header().discard_beyond.load(std::memory_order_relaxed);
  const std::uint64_t oldest_offered = step_ - std::min(step_, lag);
  std::uint64_t wanted = kNever;  // the oldest step that anyone will read
  std::uint64_t owed = kNever;    // and that a subscriber will
  for (const Peer& peer : peers_) {
    std::uint64_t cursor = std::max(peer.cursor(), oldest_offered);
    if (spill_ && !holds_spill(peer, policy_ == Policy::kBlock))
      cursor = std::max(cursor, spill_->step_that_fits(spill_bytes_));
    wanted = std::min(wanted, cursor);
    if (peer.subscribed) owed = std::min(owed, cursor);
  }
  if (spill_) spill_->trim(owed);

  for (std::size_t count = 0; !queue_.empty() && (count < evict || queue_.front().step < wanted); ++count) {
    Held& held = queue_.front();
    if (spill_ && held.step >= owed) {
      const Table& table = memory_.at<Table>(held.table);
      spill_parts({&memory_.at<Part>(held.table + sizeof(Table)), table.parts}, table.size);
      spill_->finish(held.step, table.size, table.descriptor_size);
    }
    slot(held.step).tag.store(tag_of(held.step) + 1, std::memory_order_release);
    retired_.push_back(std::move(held));
    queue_.pop_front();
  }
  if (retired_.empty()) return;

  full_fence();
  // A reader that joined since the refresh above must be looked at too.
  server_->refresh(peers_version_, peers_);
  pins_.clear();
  for (const Peer& peer : peers_) {
    for (const Word& pin : peer.link->seat().pins) {
      if (const std::uint64_t tag = pin.load(); tag != 0) pins_.push_back(tag);
    }
  }
  std::ranges::sort(pins_);
  std::erase_if(retired_, [&](const Held& held) {
    if (std::ranges::binary_search(pins_, tag_of(held.step))) return false;
    give_back(held);
    return true;
  });
}

void Publisher::give_back(const Held& held) {
  for (const Range block : held.more) allocator_.give_back(block);
  allocator_.give_back(held.block);
}

void Publisher::spill_parts(std::span<const Part> parts, std::uint64_t size) const {
  for (std::size_t index = 0; index < parts.size() && parts[index].start < size; ++index) {
    const std::uint64_t end = index + 1 < parts.size() ? std::min(parts[index + 1].start, size) : size;
    spill_.value().write(parts[index].start,
                         memory_.bytes().subspan(parts[index].offset, end - parts[index].start));
  }
}

// Every earlier step has left the arena by now, so the frames stay in order.
void Publisher::spill_open_message() {
  spill_parts(parts_, size_);
  for (const Range block : blocks_) allocator_.give_back(block);
  blocks_.clear();
  parts_.clear();
  limit_ = 0;
  spilling_ = true;
}

void Publisher::flush_bounce() {
  spill_.value().write(size_ - bounce_.size(), bounce_);
  bounce_ = {};
}

void Publisher::seal(ByteSpan descriptor) {
  if (!append(descriptor)) return;
  const std::uint64_t size = size_;
  // The table may need a block of its own, and so one more entry.
  const std::size_t table_bytes = sizeof(Table) + (parts_.size() + 1) * sizeof(Part);
  if (!spilling_ && round_up(size_, kLine) + table_bytes > limit_ && !open_block(table_bytes)) {
    if (!spill_) return;
    spill_open_message();
  }
  if (spilling_) {
    spill_->finish(step_, size, descriptor.size());
    return;
  }
  const Room room = extend(table_bytes).value();
  save(room.data, Table{.size = size, .descriptor_size = descriptor.size(), .parts = parts_.size()});
  copy_bytes(room.data + sizeof(Table), std::as_bytes(std::span(parts_)));
  table_ = room.offset + shift_;
  close_block();
  queue_.push_back({.step = step_,
                    .table = *table_,
                    .block = blocks_.back(),
                    .more = {blocks_.begin(), blocks_.end() - 1}});
  blocks_.clear();
}

void Publisher::publish(std::uint64_t wall_time_ns) noexcept {
  server_->set_wall_time(wall_time_ns);
  // With no reader the ring is left alone, so that its pages are never touched.
  if (!peers_.empty() || table_) {
    if (table_) slot(step_).table.store(*table_, std::memory_order_release);
    slot(step_).tag.store(tag_of(step_) + (table_ ? 0 : 1), std::memory_order_release);
  }
  header().next_step.store(step_ + 1);  // also the fence before the sleep tickets
  server_->refresh(peers_version_, peers_);
  for (const Peer& peer : peers_) {
    const std::uint64_t ticket = peer.link->seat().sleep_ticket.load();
    if (std::exchange(peer.link->woken_ticket, ticket) != ticket) peer.link->socket.send(Verb::kWake);
  }
  ++step_;
  expected_size_ = size_;
  taken_since_reclaim_ += size_;
  reset_message();
}

void Publisher::abandon() {
  if (table_) {
    give_back(queue_.back());
    queue_.pop_back();
  }
  reset_message();
  server_->restart_step(step_);
}

void Publisher::reset_message() {
  for (const Range block : blocks_) allocator_.give_back(block);
  blocks_.clear();
  parts_.clear();
  table_.reset();
  if (spilling_) bounce_ = {};
  size_ = limit_ = 0;
  begun_ = spilling_ = false;
}

bool Publisher::has_readers() {
  server_->refresh(peers_version_, peers_);
  return !peers_.empty();
}

std::optional<Publisher::Goal> Publisher::unmet_goal() {
  Goal goal{.blocks = policy_ == Policy::kBlock};
  if (goal.blocks) goal.acknowledged = step_ - std::min(step_, reserve_steps_);
  if (spill_ && policy_ != Policy::kDiscard) goal.read = spill_->step_that_fits(spill_bytes_);
  const auto met = [&] { return is_met(goal, peers_); };
  if ((goal.acknowledged == 0 && goal.read == 0) || met() || spin_until(met)) return std::nullopt;
  return goal;
}

void Publisher::close() {
  header().closed.store(1);
  server_->end_waits();
}

bool Publisher::wait_for(Goal goal, const Deadline& deadline) {
  return server_->wait_until(deadline, [&](const Peers& peers) { return is_met(goal, peers); });
}

bool Publisher::wait_for_subscribers(std::uint64_t count, const Deadline& deadline) {
  return server_->wait_until(deadline, [&](const Peers& peers) {
    const auto counts = [](const Peer& peer) { return peer.subscribed && is_present(peer); };
    return std::uint64_t(std::ranges::count_if(peers, counts)) >= count;
  });
}

}  // namespace volstream::arena
