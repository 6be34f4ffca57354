#include "connector/operations.hpp"

#include "connector/follower.hpp"
#include "connector/position.hpp"

namespace volstream::connector {
namespace {

bool is_writable(const OpenFile& file) { return (file.recipe()->flags & H5F_ACC_RDWR) != 0; }

Stream& stream_of(const OpenFile& file) {
  const std::string& name = file.recipe()->name;
  if (!is_writable(file))
    fail(Fault::kState, "'", name, "' is open read-only, and this call is for its writer");
  if (!file.recipe()->why_no_steps.empty())
    fail(Fault::kUnsupported, "'", name, "' cannot keep steps: ", file.recipe()->why_no_steps);
  if (!file.stream) {
    fail(Fault::kUnsupported, "'", name,
         "' is on a file driver that cannot keep steps; use the default (sec2) driver, MPI-IO, or "
         "VOL_STREAM_STORE=none");
  }
  if (file.stream->is_forked()) file.stream->check_health();
  return *file.stream;
}

Position& position_of(const OpenFile& file) {
  const std::string& name = file.recipe()->name;
  if (is_writable(file))
    fail(Fault::kState, "'", name, "' is open for writing; open it read-only to move between its steps");
  if (!file.position)
    fail(Fault::kNotFound, "'", name,
         "' has no stored steps: it has no journal, or is not on the default (sec2) driver");
  return *file.position;
}

// Runs `use(follower)` without HDF5's lock.
template <class Use>
auto with_follower(OpenFile& file, Use use) {
  if (is_writable(file))
    fail(Fault::kState, "'", file.recipe()->name, "' is open for writing; open it read-only to subscribe");
  if (!file.follower) {
    const auto recipe = file.recipe();
    std::shared_ptr<Follower> opened;
    {
      const h5::Unlocked unlocked;
      opened = Follower::open(recipe->path, file.steps_at_open);
    }
    if (!file.follower) file.follower = std::move(opened);
  }
  const auto follower = file.follower;
  const h5::Unlocked unlocked;
  return use(*follower);
}

template <class Arguments, void (Follower::*kMethod)(Arguments&)>
void follow(OpenFile& file, Arguments& args) {
  with_follower(file, [&](Follower& follower) { (follower.*kMethod)(args); });
}

void begin_step(OpenFile& file, H5VL_stream_begin_step_args_t& args) {
  args.ready = 1;
  if (!is_writable(file)) {
    args.ready = int(position_of(file).begin_next(file));
  } else {
    Stream& stream = stream_of(file);
    h5::Indices ids;
    stream.attempt([&] {
      if (args.n_logical > 0) ids = {&required(args.logical_ids, "logical_ids"), args.n_logical};
    });
    stream.begin_step(ids, args.wall_time_ns);
  }
}

void end_step(OpenFile& file, void* /*none*/) {
  if (!is_writable(file)) return position_of(file).end_step(file);
  Stream& stream = stream_of(file);
  stream.commit_step();
  stream.wait_for_queue(Deadline::never());
}

void step_status(OpenFile& file, H5VL_stream_step_status_args_t& args) {
  H5F_step_status_t& status = required(args.status, "status") = H5F_STEP_NOT_IN_STEP;
  if (is_writable(file) && file.stream) status = file.stream->status();
  if (file.position) status = file.position->status();
  if (file.follower && status != H5F_STEP_READING &&
      with_follower(file, [](Follower& follower) { return follower.is_at_end(); })) {
    status = H5F_STEP_EOS;
  }
}

void get_logical_steps(OpenFile& file, H5VL_stream_get_logical_steps_args_t& args) {
  std::size_t& count = required(args.n, "n");
  const auto& steps = position_of(file).logical_steps(file);
  count = args.ids == nullptr ? steps.size() : std::min(count, steps.size());
  auto entry = steps.begin();
  for (std::size_t index = 0; args.ids != nullptr && index < count; ++index) args.ids[index] = entry++->first;
}

void set_queue_policy(OpenFile& file, H5VL_stream_set_queue_policy_args_t& args) {
  if (unsigned(args.policy) > H5VL_STREAM_QUEUE_SPILL) {
    fail(Fault::kArgument, "the queue policy is ", int(args.policy),
         "; the valid ones are H5VL_STREAM_QUEUE_BLOCK, _DISCARD and _SPILL");
  }
  stream_of(file).set_queue_policy(static_cast<arena::Policy>(args.policy),
                                   std::min(args.reserve_slots, arena::kNever / 8));
}

struct Entry {
  const char* name;
  std::uint64_t flags;
  void (*perform)(OpenFile&, void*);
};

// Adapts a function of its own arguments' type.
template <auto kFunction>
void typed(OpenFile& file, void* arguments) {
  [&]<class Arguments>(void (*function)(OpenFile&, Arguments&)) {
    function(file, required(static_cast<Arguments*>(arguments), "args"));
  }(+kFunction);
}

constexpr std::uint64_t kAsks =
    H5VL_OPT_QUERY_SUPPORTED | H5VL_OPT_QUERY_NO_ASYNC | H5VL_OPT_QUERY_QUERY_METADATA;
constexpr std::uint64_t kReads = kAsks | H5VL_OPT_QUERY_READ_DATA;
constexpr std::uint64_t kSets = H5VL_OPT_QUERY_SUPPORTED | H5VL_OPT_QUERY_NO_ASYNC;
constexpr std::uint64_t kSteps = kSets | H5VL_OPT_QUERY_MODIFY_METADATA | H5VL_OPT_QUERY_COLLECTIVE;

// In the order of Operation.
constexpr std::array<Entry, 24> kOperations{{
    {H5VL_STREAM_OP_BEGIN_STEP, kSteps, typed<begin_step>},
    {H5VL_STREAM_OP_END_STEP, kSteps, end_step},
    {H5VL_STREAM_OP_ACQUIRE_STEP, kReads,
     typed<follow<H5VL_stream_acquire_step_args_t, &Follower::acquire_step>>},
    {H5VL_STREAM_OP_ACK_STEP, kSets, typed<follow<H5VL_stream_ack_step_args_t, &Follower::acknowledge>>},
    {H5VL_STREAM_OP_COMMIT_STEP, kSteps, [](OpenFile& file, void*) { stream_of(file).commit_step(); }},
    {H5VL_STREAM_OP_WAIT_QUEUE, kSets, typed<[](OpenFile& file, H5VL_stream_wait_queue_args_t& args) {
       args.ready = int(stream_of(file).wait_for_queue(Deadline::after_ms(args.timeout_ms)));
     }>},
    {H5VL_STREAM_OP_ABORT_STEP, kSteps, [](OpenFile& file, void*) { stream_of(file).abort_step(); }},
    {H5VL_STREAM_OP_STEP_STATUS, kAsks, typed<step_status>},
    {H5VL_STREAM_OP_SEEK_STEP, kSets, typed<[](OpenFile& file, H5VL_stream_seek_step_args_t& args) {
       position_of(file).seek(file, args.step);
     }>},
    {H5VL_STREAM_OP_BEGIN_LOGICAL_STEP, kSets,
     typed<[](OpenFile& file, H5VL_stream_begin_logical_step_args_t& args) {
       position_of(file).seek_logical(file, args.logical_id);
     }>},
    {H5VL_STREAM_OP_GET_LOGICAL_STEPS, kAsks, typed<get_logical_steps>},
    {H5VL_STREAM_OP_GET_STEP_COUNT, kAsks, typed<[](OpenFile& file, H5VL_stream_get_step_count_args_t& args) {
       required(args.count, "count") =
           file.stream ? file.stream->steps() : (file.position ? file.position->step_count(file) : 0);
     }>},
    {H5VL_STREAM_OP_WAIT_SUBSCRIBERS, kSets,
     typed<[](OpenFile& file, H5VL_stream_wait_subscribers_args_t& args) {
       args.ready = int(stream_of(file).wait_for_subscribers(args.n, Deadline::after_ms(args.timeout_ms)));
     }>},
    {H5VL_STREAM_OP_SET_QUEUE_POLICY, kSets, typed<set_queue_policy>},
    {H5VL_STREAM_OP_SET_RETENTION_POLICY, kSets,
     typed<[](OpenFile& file, H5VL_stream_set_retention_policy_args_t& args) {
       stream_of(file).set_retention({.max_steps = args.max_steps, .max_bytes = args.max_bytes});
     }>},
    {H5VL_STREAM_OP_GET_BYTES_PUSHED, kAsks,
     typed<[](OpenFile& file, H5VL_stream_get_bytes_pushed_args_t& args) {
       required(args.bytes, "bytes") = stream_of(file).bytes_pushed();
     }>},
    {H5VL_STREAM_OP_GET_SCHEMA, kAsks, typed<follow<H5VL_stream_get_schema_args_t, &Follower::get_schema>>},
    {H5VL_STREAM_OP_JOIN_GROUP, kSets, typed<follow<H5VL_stream_join_group_args_t, &Follower::join_group>>},
    {H5VL_STREAM_OP_SUBSCRIBE, kSets, typed<follow<H5VL_stream_subscribe_args_t, &Follower::subscribe>>},
    {H5VL_STREAM_OP_SUBSCRIBE_TYPE, kSets,
     typed<follow<H5VL_stream_subscribe_type_args_t, &Follower::subscribe_type>>},
    {H5VL_STREAM_OP_SUBSCRIBE_PREDICATE, kSets,
     typed<follow<H5VL_stream_subscribe_predicate_args_t, &Follower::subscribe_predicate>>},
    {H5VL_STREAM_OP_RELEASE_STEP, kSets,
     typed<[](OpenFile&, H5VL_stream_release_step_args_t& args) { Follower::release_step(args.step); }>},
    {H5VL_STREAM_OP_WAIT_STEP_READY, kReads,
     typed<follow<H5VL_stream_wait_step_ready_args_t, &Follower::wait_step_ready>>},
    {H5VL_STREAM_OP_GET_SUBSCRIBED_DATA, kReads,
     typed<follow<H5VL_stream_get_subscribed_data_args_t, &Follower::get_subscribed_data>>},
}};
static_assert(std::tuple_size_v<decltype(kOperations)> == std::size_t(Operation::kGetSubscribedData) + 1);

std::array<int, kOperations.size()> numbers{};

}  // namespace

thread_local bool reached_connector = false;

void register_operations() {
  for (std::size_t index = 0; index < kOperations.size(); ++index) {
    h5::check(H5VLregister_opt_operation(H5VL_SUBCLS_FILE, kOperations.at(index).name, &numbers.at(index)),
              "cannot register ", kOperations.at(index).name);
  }
}

void unregister_operations() {
  for (std::size_t index = 0; index < kOperations.size(); ++index) {
    if (std::exchange(numbers.at(index), 0) != 0 && !h5::library_is_closing()) {
      H5VLunregister_opt_operation(H5VL_SUBCLS_FILE, kOperations.at(index).name);
    }
  }
}

int number_of(Operation operation) { return numbers.at(std::size_t(operation)); }

std::optional<Operation> operation_numbered(int number) {
  const auto* const found =
      number < H5VL_RESERVED_NATIVE_OPTIONAL ? numbers.end() : std::ranges::find(numbers, number);
  return found == numbers.end() ? std::nullopt : std::optional(Operation(found - numbers.begin()));
}

std::uint64_t query_flags(Operation operation) { return kOperations.at(std::size_t(operation)).flags; }

void perform(Operation operation, OpenFile& file, void* arguments) {
  kOperations.at(std::size_t(operation)).perform(file, arguments);
}

}  // namespace volstream::connector
