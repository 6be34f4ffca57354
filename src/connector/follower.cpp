#include "connector/follower.hpp"

#include "hdf5/filters.hpp"
#include "manifest/pattern.hpp"
#include "remote/attach.hpp"

namespace volstream::connector {
namespace {

using subscriber::Index;
using subscriber::Indices;

constexpr std::uint64_t kTurnMs = 50;

// What H5Facquire_step hands out.
struct AcquiredStep : H5F_stream_step_t {
  std::shared_ptr<subscriber::Step> owner;
  std::vector<H5F_stream_block_t> storage;
};

void add_blocks(subscriber::Step& step, const subscriber::Piece& piece,
                std::vector<H5F_stream_block_t>& blocks) {
  const subscriber::Item& item = step.items[piece.item];
  const h5::Type& type = *item.channel->delivered;
  const std::size_t rank = piece.region.rank;
  const auto add = [&](const Index* start, const Index* count, const std::byte* data, Index elements) {
    blocks.push_back({item.channel->path.c_str(), type.id(), int(rank), start, count, data,
                      elements * type.size(), item.dims.data()});
  };
  if (piece.region.kind == subscriber::Region::Kind::kBox && piece.mismatches == nullptr) {
    return add(piece.region.start().data(), piece.region.count().data(), piece.data, piece.region.elements());
  }
  piece.for_each_run(type.size(), [&](Indices coordinates, Index length, const std::byte* data) {
    const auto numbers = manifest::allocate<Index>(step.memory.small(), 2 * rank);
    std::fill(std::ranges::copy(coordinates, numbers.begin()).out, numbers.end(), 1);
    if (rank > 0) numbers.back() = length;
    add(numbers.data(), numbers.data() + rank, data, length);
  });
}

struct Free {
  void operator()(void* memory) const { std::free(memory); }  // NOLINT(*-no-malloc): the caller frees it too
};

// NOLINTBEGIN(*-no-malloc)
std::unique_ptr<std::byte, Free> malloc_copy(ByteSpan bytes) {
  std::unique_ptr<std::byte, Free> copy(static_cast<std::byte*>(std::malloc(bytes.size() + 1)));
  if (!copy) throw std::bad_alloc();
  copy_bytes(copy.get(), bytes);
  copy.get()[bytes.size()] = std::byte{0};
  return copy;
}
// NOLINTEND(*-no-malloc)

char* malloc_text(const std::string& text) {
  return reinterpret_cast<char*>(malloc_copy(bytes_of(text)).release());
}

template <class T>
void give(T* out, T value) {
  if (out != nullptr) *out = value;
}

std::string path_argument(const char* path) { return subscriber::normal_path(&required(path, "path")); }

}  // namespace

std::shared_ptr<Follower> Follower::open(const std::string& path,
                                         std::optional<std::uint64_t> steps_at_open) {
  auto subscriber = remote::attach(path, {.listening_since = steps_at_open}, Deadline::now());
  if (!subscriber) {
    fail(Fault::kNotFound, "'", path, "' has no file to follow, and no writer that can be reached from here");
  }
  return std::make_shared<Follower>(std::move(subscriber));
}

template <class Try>
bool Follower::keep_trying(std::uint64_t timeout_ms, Try attempt) {
  const Deadline deadline = Deadline::after_ms(timeout_ms);
  for (;;) {
    {
      const auto lock = take_turn();
      if (attempt(deadline.or_at(Deadline::after_ms(kTurnMs)))) return true;
      if (deadline.passed() || subscriber_->ended()) return false;
    }
    while (waiting_for_turn_ > 0) std::this_thread::yield();
  }
}

std::unique_lock<std::mutex> Follower::take_turn() {
  std::unique_lock lock(mutex_, std::try_to_lock);
  if (!lock) {
    ++waiting_for_turn_;
    lock.lock();
    --waiting_for_turn_;
  }
  return lock;
}

void Follower::get_schema(H5VL_stream_get_schema_args_t& args) {
  required(args.n, "n") = 0;
  required(args.vars, "vars") = nullptr;
  if (!keep_trying(args.timeout_ms,
                   [&](const Deadline& turn) { return subscriber_->wait_for_first_step(turn); }))
    return;
  const auto lock = take_turn();
  const h5::Schema& schema = subscriber_->schema();
  if (subscriber_->schema_steps() == 0) return;
  auto vars = std::make_unique<H5F_stream_var_t[]>(schema.size());  // NOLINT(*-c-arrays): it is one, for C
  std::size_t count = 0;
  try {
    for (const auto& [path, entry] : schema) {
      h5::Id type(H5Tcopy(entry.type->id()), "cannot copy a datatype");
      h5::Id space = entry.extent.space();
      vars[count] = {malloc_text(path), type.release(), space.release(), entry.is_attribute ? 1U : 0U};
      ++count;
    }
  } catch (...) {
    free_schema(count, vars.release());
    throw;
  }
  give(args.step, subscriber_->schema_steps() - 1);
  *args.n = count;
  *args.vars = vars.release();
  args.ready = 1;
}

void Follower::free_schema(std::size_t count, H5F_stream_var_t* vars) {
  const std::unique_ptr<H5F_stream_var_t[]> owned(vars);  // NOLINT(*-c-arrays)
  for (const H5F_stream_var_t& var : std::span(vars, vars == nullptr ? 0 : count)) {
    Free()(var.path);
    H5Tclose(var.type_id);
    H5Sclose(var.space_id);
  }
}

void Follower::join_group(H5VL_stream_join_group_args_t& args) {
  const auto lock = take_turn();
  subscriber_->join_group(&required(args.name, "name"));
}

void Follower::subscribe(H5VL_stream_subscribe_args_t& args) {
  std::vector<subscriber::Subscription> subscriptions(args.n);
  for (std::size_t index = 0; index < args.n; ++index) {
    const std::string path = path_argument((&required(args.paths, "paths"))[index]);
    subscriptions[index].pattern = manifest::kExactPath + path;
    const h5::Quiet quiet;
    try {
      if (args.spaces != nullptr)
        subscriptions[index].selection = subscriber::Selection::of_space(args.spaces[index]);
    } catch (const Error& error) {
      fail(Fault::kArgument, "the selection of '", path, "' is not valid: ", error.what());
    }
    if (args.plists == nullptr || args.plists[index] == H5P_DEFAULT) continue;
    if (H5Pisa_class(args.plists[index], H5P_DATASET_CREATE) <= 0) {
      fail(Fault::kArgument, "the property list of '", path,
           "' is neither H5P_DEFAULT nor a dataset creation list");
    }
    subscriptions[index].filters = h5::encode_filters(args.plists[index]);
  }
  const auto lock = take_turn();
  subscriber_->subscribe(std::move(subscriptions),
                         args.from_step != nullptr ? std::optional(*args.from_step) : std::nullopt);
  if (args.from_step != nullptr) runs_.clear();
}

void Follower::subscribe_type(H5VL_stream_subscribe_type_args_t& args) {
  const std::string path = path_argument(args.path);
  const h5::Quiet quiet;
  const auto lock = take_turn();
  subscriber_->set_type(path, args.type <= 0 ? nullptr : subscriber_->types().of(args.type));
}

void Follower::subscribe_predicate(H5VL_stream_subscribe_predicate_args_t& args) {
  const std::string path = path_argument(args.path);
  if (unsigned(args.op) > H5VL_STREAM_PRED_NE) {
    fail(Fault::kArgument, "the predicate of '", path, "' has the operator ", int(args.op),
         "; the valid ones are H5VL_STREAM_PRED_LT to _NE");
  }
  const h5::Quiet quiet;
  const auto predicate =
      subscriber::Predicate::of(static_cast<subscriber::Predicate::Op>(args.op), args.type, args.value);
  const auto lock = take_turn();
  subscriber_->set_predicate(path, predicate);
}

void Follower::acknowledge(H5VL_stream_ack_step_args_t& args) {
  const auto lock = take_turn();
  subscriber_->acknowledge(args.step);
}

void Follower::acquire_step(H5VL_stream_acquire_step_args_t& args) {
  required(args.step, "step") = nullptr;
  std::shared_ptr<subscriber::Step> step;
  if (!keep_trying(args.timeout_ms,
                   [&](const Deadline& turn) { return (step = subscriber_->next(turn)) != nullptr; }))
    return;
  auto acquired = std::make_unique<AcquiredStep>();
  acquired->storage.reserve(step->pieces.size());
  for (const subscriber::Piece& piece : step->pieces) add_blocks(*step, piece, acquired->storage);
  static_cast<H5F_stream_step_t&>(*acquired) = {step->number,
                                                step->wall_time_ns,
                                                step->missed,
                                                acquired->storage.size(),
                                                acquired->storage.data(),
                                                step->logical_ids.size(),
                                                step->logical_ids.data()};
  acquired->owner = std::move(step);
  *args.step = acquired.release();
  args.ready = 1;
}

void Follower::release_step(const H5F_stream_step_t* step) { delete static_cast<const AcquiredStep*>(step); }

void Follower::wait_step_ready(H5VL_stream_wait_step_ready_args_t& args) {
  args.ready = int(keep_trying(args.timeout_ms, [&](const Deadline& turn) {
    const auto notice = runs_.next_notice(turn);
    if (notice) {
      give(args.step, notice->step);
      give(args.wall_time_ns, notice->wall_time_ns);
    }
    return notice.has_value();
  }));
}

void Follower::get_subscribed_data(H5VL_stream_get_subscribed_data_args_t& args) {
  required(args.path, "path") = nullptr;
  required(args.buf, "buf") = nullptr;
  std::optional<subscriber::Run> run;
  keep_trying(args.timeout_ms, [&](const Deadline& turn) {
    return (run = runs_.next_run(turn, args.timeout_ms == 0)).has_value();
  });
  if (!run) return;
  // Variable-length data goes after the elements, so that one free() releases it all.
  const h5::Type& type = *(*run->channel)->delivered;
  const Bytes flat = type.has_pointers() ? type.flatten(run->data, run->count) : Bytes{};
  const ByteSpan bytes = type.has_pointers() ? flat : ByteSpan(run->data, run->count * type.size());
  auto buffer = malloc_copy(bytes);
  type.restore_pointers({buffer.get(), bytes.size()}, run->count);
  *args.path = malloc_text((*run->channel)->path);
  *args.buf = buffer.release();
  give(args.step, run->step->number);
  give(args.size, run->count * type.size());
  give(args.elem_start, run->start);
  give(args.elem_count, run->count);
  give(args.delivery_flags, (*run->channel)->delivery_flags);
  args.ready = 1;
}

bool Follower::is_at_end() {
  const auto lock = take_turn();
  return subscriber_->is_at_end() && !runs_.has_runs();
}

}  // namespace volstream::connector
