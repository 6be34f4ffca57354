// The public C calls. Each packs its arguments into an optional operation, so it works under any connector
// that is stacked on this one.
#include "connector/follower.hpp"
#include "connector/operations.hpp"
#include "connector/vol_class.hpp"

namespace {

using volstream::fail;
using volstream::Fault;
using volstream::connector::Operation;
using volstream::connector::required;
namespace connector = volstream::connector;
namespace h5 = volstream::h5;

// For a call that fails before it has entered HDF5, which therefore does not print the error.
template <class Body>
auto api_call(const char* function, Body body) {
  const auto result = h5::guarded(function, body);
  if (result < 0) h5::print_errors_as_configured();
  return result;
}

herr_t explain_wrong_file(hid_t file) {
  return api_call("vol-stream", [&]() -> herr_t {
    if (H5Iget_type(file) != H5I_FILE)
      fail(Fault::kArgument, "the id ", file, " is not that of an open file");
    fail(Fault::kArgument,
         "the file was not opened with the vol-stream connector; call H5Pset_fapl_stream on its access list");
  });
}

herr_t invoke(hid_t file, Operation operation, void* arguments) {
  H5VL_optional_args_t args{.op_type = connector::number_of(operation), .args = arguments};
  if (args.op_type == 0) return explain_wrong_file(file);
  connector::reached_connector = false;
  if (H5VLfile_optional_op(file, &args, H5P_DEFAULT, H5ES_NONE) >= 0) return 0;
  return connector::reached_connector ? -1 : explain_wrong_file(file);
}

template <class Arguments>
herr_t invoke(hid_t file, Operation operation, Arguments args) {
  if (invoke(file, operation, static_cast<void*>(&args)) < 0) return -1;
  if constexpr (requires { args.ready; }) {
    return args.ready != 0 ? 0 : -1;
  } else {
    return 0;
  }
}

constexpr void* kNoArguments = nullptr;

}  // namespace

extern "C" {

const H5VL_class_t* H5VL_stream_class() { return &connector::vol_class(); }

hid_t H5VL_stream_register() { return api_call("H5VL_stream_register", connector::register_connector); }

herr_t H5VL_stream_config_init(H5VL_stream_config_t* config) {
  return api_call("H5VL_stream_config_init", [&] {
    required(config, "config") = {.version = H5VL_STREAM_CONFIG_VERSION};
    return 0;
  });
}

herr_t H5Pset_fapl_stream(hid_t fapl, const H5VL_stream_config_t* config) {
  return api_call("H5Pset_fapl_stream", [&] {
    const h5::Quiet quiet;
    const h5::Id id(connector::register_connector(), "");
    return h5::check(H5Pset_vol(fapl, id, config), "cannot select the connector");
  });
}

herr_t H5Fbegin_step(hid_t file, size_t n_logical, const uint64_t* logical_ids, uint64_t wall_time_ns) {
  return invoke(file, Operation::kBeginStep,
                H5VL_stream_begin_step_args_t{n_logical, logical_ids, wall_time_ns, 0});
}

herr_t H5Fend_step(hid_t file) { return invoke(file, Operation::kEndStep, kNoArguments); }

herr_t H5Fcommit_step(hid_t file) { return invoke(file, Operation::kCommitStep, kNoArguments); }

herr_t H5Fwait_stream_queue(hid_t file, uint64_t timeout_ms) {
  return invoke(file, Operation::kWaitQueue, H5VL_stream_wait_queue_args_t{timeout_ms, 0});
}

herr_t H5Fabort_step(hid_t file) { return invoke(file, Operation::kAbortStep, kNoArguments); }

herr_t H5Fstep_status(hid_t file, H5F_step_status_t* status) {
  return invoke(file, Operation::kStepStatus, H5VL_stream_step_status_args_t{status});
}

herr_t H5Fseek_step(hid_t file, uint64_t step) {
  return invoke(file, Operation::kSeekStep, H5VL_stream_seek_step_args_t{step});
}

herr_t H5Fbegin_logical_step(hid_t file, uint64_t logical_id) {
  return invoke(file, Operation::kBeginLogicalStep, H5VL_stream_begin_logical_step_args_t{logical_id});
}

herr_t H5Fget_logical_steps(hid_t file, size_t* n, uint64_t* ids) {
  return invoke(file, Operation::kGetLogicalSteps, H5VL_stream_get_logical_steps_args_t{n, ids});
}

herr_t H5Fget_step_count(hid_t file, uint64_t* count) {
  return invoke(file, Operation::kGetStepCount, H5VL_stream_get_step_count_args_t{count});
}

herr_t H5Fwait_subscribers(hid_t file, uint64_t n, uint64_t timeout_ms) {
  return invoke(file, Operation::kWaitSubscribers, H5VL_stream_wait_subscribers_args_t{n, timeout_ms, 0});
}

herr_t H5Fset_stream_queue_policy(hid_t file, H5VL_stream_queue_policy_t policy, uint64_t reserve_slots) {
  return invoke(file, Operation::kSetQueuePolicy, H5VL_stream_set_queue_policy_args_t{policy, reserve_slots});
}

herr_t H5Fset_stream_retention_policy(hid_t file, size_t max_steps, uint64_t max_bytes) {
  return invoke(file, Operation::kSetRetentionPolicy,
                H5VL_stream_set_retention_policy_args_t{max_steps, max_bytes});
}

herr_t H5Fget_stream_bytes_pushed(hid_t file, uint64_t* bytes) {
  return invoke(file, Operation::kGetBytesPushed, H5VL_stream_get_bytes_pushed_args_t{bytes});
}

herr_t H5Fget_stream_schema(hid_t file, uint64_t timeout_ms, uint64_t* step, size_t* n,
                            H5F_stream_var_t** vars) {
  return invoke(file, Operation::kGetSchema, H5VL_stream_get_schema_args_t{timeout_ms, step, n, vars, 0});
}

herr_t H5Ffree_stream_schema(size_t n, H5F_stream_var_t* vars) {
  connector::Follower::free_schema(n, vars);
  return 0;
}

herr_t H5Fsubscribe(hid_t file, size_t n, const char* const* paths, const hid_t* spaces,
                    const hid_t* plists) {
  return invoke(file, Operation::kSubscribe, H5VL_stream_subscribe_args_t{n, paths, spaces, plists, nullptr});
}

herr_t H5Fsubscribe_from(hid_t file, uint64_t step, size_t n, const char* const* paths, const hid_t* spaces,
                         const hid_t* plists) {
  return invoke(file, Operation::kSubscribe, H5VL_stream_subscribe_args_t{n, paths, spaces, plists, &step});
}

herr_t H5Fsubscribe_type(hid_t file, const char* path, hid_t type) {
  return invoke(file, Operation::kSubscribeType, H5VL_stream_subscribe_type_args_t{path, type});
}

herr_t H5Fsubscribe_predicate(hid_t file, const char* path, H5VL_stream_pred_op_t op, hid_t type,
                              const void* value) {
  return invoke(file, Operation::kSubscribePredicate,
                H5VL_stream_subscribe_predicate_args_t{path, op, type, value});
}

herr_t H5Fjoin_stream_group(hid_t file, const char* name) {
  return invoke(file, Operation::kJoinGroup, H5VL_stream_join_group_args_t{name});
}

herr_t H5Fack_stream_step(hid_t file, uint64_t step) {
  return invoke(file, Operation::kAckStep, H5VL_stream_ack_step_args_t{step});
}

herr_t H5Facquire_step(hid_t file, uint64_t timeout_ms, const H5F_stream_step_t** step) {
  return invoke(file, Operation::kAcquireStep, H5VL_stream_acquire_step_args_t{timeout_ms, step, 0});
}

herr_t H5Frelease_step(const H5F_stream_step_t* step) {
  connector::Follower::release_step(step);
  return 0;
}

herr_t H5Fwait_step_ready(hid_t file, uint64_t timeout_ms, uint64_t* step, uint64_t* wall_time_ns) {
  return invoke(file, Operation::kWaitStepReady,
                H5VL_stream_wait_step_ready_args_t{timeout_ms, step, wall_time_ns, 0});
}

herr_t H5Fget_subscribed_data(hid_t file, uint64_t timeout_ms, uint64_t* step, char** path, void** buf,
                              size_t* size, uint64_t* elem_start, uint64_t* elem_count,
                              uint32_t* delivery_flags) {
  return invoke(file, Operation::kGetSubscribedData,
                H5VL_stream_get_subscribed_data_args_t{timeout_ms, step, path, buf, size, elem_start,
                                                       elem_count, delivery_flags, 0});
}

}  // extern "C"
