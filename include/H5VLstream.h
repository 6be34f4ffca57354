/* vol-stream: atomic steps for HDF5, delivered live to subscribers.
 *
 * Calls return 0, or -1 with the cause on HDF5's error stack. A timeout and the end of the stream also return
 * -1, but push and print nothing; H5Fstep_status tells those two apart. No call holds HDF5's global lock
 * while it waits. A timeout of UINT64_MAX never expires.
 *
 * The path of an attribute is "/object@name".
 */
#ifndef H5VLSTREAM_H
#define H5VLSTREAM_H

#include <hdf5.h>
#include <stddef.h>
#include <stdint.h>

#define H5VL_STREAM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* ---- The connector and its settings ---- */

#define H5VL_STREAM_NAME "vol-stream"
#define H5VL_STREAM_VALUE 1091
#define H5VL_STREAM (H5VL_stream_register())

/* The connector's id, for H5Pset_vol(fapl, id, NULL). The caller may close it with H5VLclose, once for each
 * call, and need not. */
H5VL_STREAM_API hid_t H5VL_stream_register(void);

/* The connector's class, which the plugin hands to HDF5. */
H5VL_STREAM_API const H5VL_class_t* H5VL_stream_class(void);

typedef enum H5VL_stream_store_t {
  H5VL_STREAM_STORE_DEFAULT = 0,
  H5VL_STREAM_STORE_FILE, /* every step is kept in the file and its journal */
  H5VL_STREAM_STORE_NONE  /* stream only: nothing is kept */
} H5VL_stream_store_t;

typedef enum H5VL_stream_sync_t {
  H5VL_STREAM_SYNC_DEFAULT = 0,
  H5VL_STREAM_SYNC_NORMAL, /* checkpoints reach the disk */
  H5VL_STREAM_SYNC_FULL,   /* each commit reaches the disk */
  H5VL_STREAM_SYNC_OFF
} H5VL_stream_sync_t;

/* A field left at zero or NULL takes its environment variable's value, or else its default, when the file is
 * opened. A bad value fails that open. */
typedef struct H5VL_stream_config_t {
  unsigned version;          /* set by H5VL_stream_config_init */
  H5VL_stream_store_t store; /* VOL_STREAM_STORE */
  H5VL_stream_sync_t sync;   /* VOL_STREAM_SYNC */
  const char* step_on;       /* VOL_STREAM_STEP_ON; setting the field also turns automatic steps on */
  const char* na;            /* VOL_STREAM_NA */
  uint64_t arena_bytes;      /* VOL_STREAM_ARENA_BYTES */
  uint64_t history_bytes;    /* VOL_STREAM_HISTORY_BYTES */
  const char* spill_dir;     /* VOL_STREAM_SPILL_DIR */
  hid_t under_vol_id;        /* the connector to stack on; the native one by default */
  const void* under_vol_info;
} H5VL_stream_config_t;

#define H5VL_STREAM_CONFIG_VERSION 1

H5VL_STREAM_API herr_t H5VL_stream_config_init(H5VL_stream_config_t* config);

/* Registers the connector and selects it on `fapl`. `config` may be NULL, and is copied. */
H5VL_STREAM_API herr_t H5Pset_fapl_stream(hid_t fapl, const H5VL_stream_config_t* config);

/* ---- Steps ---- */

typedef enum H5F_step_status_t {
  H5F_STEP_NOT_IN_STEP = 0,
  H5F_STEP_IN_STEP,
  H5F_STEP_COMMITTING, /* another thread is inside H5Fend_step */
  H5F_STEP_EOS,        /* the writer has gone and this reader has had every step */
  H5F_STEP_READING
} H5F_step_status_t;

/* Opens a step. `logical_ids` are the application's own labels for it, such as iteration numbers. A
 * `wall_time_ns` of 0 stands for now.
 *
 * On a read-only file it moves to the next step instead, the oldest first, and ignores the other arguments.
 * If there is none yet it returns -1 at once, as for a timeout. */
H5VL_STREAM_API herr_t H5Fbegin_step(hid_t file, size_t n_logical, const uint64_t* logical_ids,
                                     uint64_t wall_time_ns);

/* Commits the open step. Once this returns, the step survives the death of the process. */
H5VL_STREAM_API herr_t H5Fend_step(hid_t file);

/* The two halves of H5Fend_step, for a writer that must not wait without a timeout: the commit, and the wait
 * for subscribers that the Block policy or a full spill file asks for. */
H5VL_STREAM_API herr_t H5Fcommit_step(hid_t file);
H5VL_STREAM_API herr_t H5Fwait_stream_queue(hid_t file, uint64_t timeout_ms);

/* Takes the file back to its last commit. Open handles follow by path. This is also the way on after a failed
 * write, inside a step or not. */
H5VL_STREAM_API herr_t H5Fabort_step(hid_t file);

H5VL_STREAM_API herr_t H5Fstep_status(hid_t file, H5F_step_status_t* status);

/* ---- Moving a read-only file ----
 *
 * It opens at the newest commit. The whole file moves, and open handles follow by path. H5Drefresh and
 * H5Orefresh move it to the newest commit too. */

#define H5F_STEP_LATEST UINT64_MAX

H5VL_STREAM_API herr_t H5Fseek_step(hid_t file, uint64_t step);

/* Moves to the last step that carries `logical_id`. */
H5VL_STREAM_API herr_t H5Fbegin_logical_step(hid_t file, uint64_t logical_id);

/* Every logical id, ascending and once. With NULL `ids` it sets `*n` to their number. Otherwise `*n` is the
 * room in `ids`, and becomes the number stored. */
H5VL_STREAM_API herr_t H5Fget_logical_steps(hid_t file, size_t* n, uint64_t* ids);

/* The number of steps that the file, read-only or not, has up to where it stands: one more than the last. */
H5VL_STREAM_API herr_t H5Fget_step_count(hid_t file, uint64_t* count);

/* ---- The writer's side of live delivery ---- */

/* What happens to a subscriber that is more than `reserve_slots` steps behind. */
typedef enum H5VL_stream_queue_policy_t {
  H5VL_STREAM_QUEUE_BLOCK = 0, /* H5Fend_step waits for it, if it acknowledges steps */
  H5VL_STREAM_QUEUE_DISCARD,   /* it skips ahead, and is told */
  H5VL_STREAM_QUEUE_SPILL      /* the default: it catches up from disk */
} H5VL_stream_queue_policy_t;

/* Waits until `n` readers have subscribed. */
H5VL_STREAM_API herr_t H5Fwait_subscribers(hid_t file, uint64_t n, uint64_t timeout_ms);

H5VL_STREAM_API herr_t H5Fset_stream_queue_policy(hid_t file, H5VL_stream_queue_policy_t policy,
                                                  uint64_t reserve_slots);

/* Bounds the history that is kept; 0 is no bound. */
H5VL_STREAM_API herr_t H5Fset_stream_retention_policy(hid_t file, size_t max_steps, uint64_t max_bytes);

/* The bytes of data copied for subscribers so far. Each is counted once, however many read it. */
H5VL_STREAM_API herr_t H5Fget_stream_bytes_pushed(hid_t file, uint64_t* bytes);

/* ---- Subscribing, on a file opened read-only ---- */

typedef struct H5F_stream_var_t {
  char* path;
  hid_t type_id;
  hid_t space_id;
  unsigned is_attr;
} H5F_stream_var_t;

/* Every dataset and attribute of the newest step, sorted by path. Waits for the first step. */
H5VL_STREAM_API herr_t H5Fget_stream_schema(hid_t file, uint64_t timeout_ms, uint64_t* step, size_t* n,
                                            H5F_stream_var_t** vars);
H5VL_STREAM_API herr_t H5Ffree_stream_schema(size_t n, H5F_stream_var_t* vars);

/* Adds `paths` to what this reader is sent: from the next whole step of a live stream, and from the first
 * step of one that has ended. A path need not exist yet. `spaces` is NULL, or holds for each path a selection
 * or H5S_ALL (everything, following growth). `plists` is NULL, or holds for each path H5P_DEFAULT or a
 * dataset creation list, whose filters apply only on a network. */
H5VL_STREAM_API herr_t H5Fsubscribe(hid_t file, size_t n, const char* const* paths, const hid_t* spaces,
                                    const hid_t* plists);

/* The same, and delivery goes on from `step`. */
H5VL_STREAM_API herr_t H5Fsubscribe_from(hid_t file, uint64_t step, size_t n, const char* const* paths,
                                         const hid_t* spaces, const hid_t* plists);

/* Converts a subscribed path's values to `type`, or with H5I_INVALID_HID stops doing so. Subscribing to the
 * path again clears its type and its predicate. */
H5VL_STREAM_API herr_t H5Fsubscribe_type(hid_t file, const char* path, hid_t type);

typedef enum H5VL_stream_pred_op_t {
  H5VL_STREAM_PRED_LT = 0,
  H5VL_STREAM_PRED_LE,
  H5VL_STREAM_PRED_GT,
  H5VL_STREAM_PRED_GE,
  H5VL_STREAM_PRED_EQ,
  H5VL_STREAM_PRED_NE
} H5VL_stream_pred_op_t;

/* Delivers only the elements whose stored value compares so with `*value`, which is of `type`. */
H5VL_STREAM_API herr_t H5Fsubscribe_predicate(hid_t file, const char* path, H5VL_stream_pred_op_t op,
                                              hid_t type, const void* value);

/* Tells a writer with the Block policy that this reader is done with every step up to `step`. The writer
 * waits for this reader from its first acknowledgement on. */
H5VL_STREAM_API herr_t H5Fack_stream_step(hid_t file, uint64_t step);

/* Makes this reader a member of a consumer group. Call it before subscribing. Each step then goes to one
 * member, which has finished it once it acknowledges it or waits for another. If the member closes its file
 * or dies before that, the step goes to another. */
H5VL_STREAM_API herr_t H5Fjoin_stream_group(hid_t file, const char* name);

/* ---- Whole steps, with no copy ---- */

/* A dense box of one dataset or attribute, in the type that the file stores. May gain fields at the end. */
typedef struct H5F_stream_block_t {
  const char* path;
  hid_t type_id;
  int rank;
  const hsize_t* start;
  const hsize_t* count;
  const void* data;
  size_t size;
  const hsize_t* dims; /* the dataset's extent at this step */
} H5F_stream_block_t;

typedef struct H5F_stream_step_t {
  uint64_t step;
  uint64_t wall_time_ns;
  uint64_t missed; /* steps just before this one that could not be delivered */
  size_t n_blocks;
  const H5F_stream_block_t* blocks; /* in the order written: where two overlap, the later one holds */
  size_t n_logical;
  const uint64_t* logical_ids;
} H5F_stream_step_t;

/* Waits for the next whole step. It is read-only, and valid until it is released, even after H5Fclose. */
H5VL_STREAM_API herr_t H5Facquire_step(hid_t file, uint64_t timeout_ms, const H5F_stream_step_t** step);
H5VL_STREAM_API herr_t H5Frelease_step(const H5F_stream_step_t* step);

/* ---- Steps as runs ---- */

/* What a delivery could not apply exactly. */
#define H5VL_STREAM_DELIVERY_SELECTION_SPAN 1u
#define H5VL_STREAM_DELIVERY_PREDICATE_UNEVALUATED 2u
#define H5VL_STREAM_DELIVERY_PREDICATE_SPAN 4u
#define H5VL_STREAM_DELIVERY_TYPE_NATIVE 8u

/* Waits for the next step, whose runs are then all there. A reader that joins late is first told the current
 * step, which has no runs. */
H5VL_STREAM_API herr_t H5Fwait_step_ready(hid_t file, uint64_t timeout_ms, uint64_t* step,
                                          uint64_t* wall_time_ns);

/* The next run: elements that are contiguous in the dataset's flat order. The caller passes `path` and `buf`
 * to free(). `delivery_flags` may be NULL. With a timeout of 0, the call after the last run of a step that
 * H5Fwait_step_ready announced returns -1, so a loop that drains one step does not run into the next. */
H5VL_STREAM_API herr_t H5Fget_subscribed_data(hid_t file, uint64_t timeout_ms, uint64_t* step, char** path,
                                              void** buf, size_t* size, uint64_t* elem_start,
                                              uint64_t* elem_count, uint32_t* delivery_flags);

/* ---- The same calls as optional operations ----
 *
 * For programs that do not link this library: find the operation with H5VLfind_opt_operation(
 * H5VL_SUBCLS_FILE, name, &op_type) and pass its arguments to H5VLfile_optional_op. An operation that waits
 * succeeds on a timeout or at the end of the stream, and leaves `ready` at 0. */

#define H5VL_STREAM_OP_BEGIN_STEP "vol-stream:begin_step"
typedef struct H5VL_stream_begin_step_args_t {
  size_t n_logical;
  const uint64_t* logical_ids;
  uint64_t wall_time_ns;
  int ready;
} H5VL_stream_begin_step_args_t;

/* These three take no arguments. */
#define H5VL_STREAM_OP_END_STEP "vol-stream:end_step"
#define H5VL_STREAM_OP_COMMIT_STEP "vol-stream:commit_step"
#define H5VL_STREAM_OP_ABORT_STEP "vol-stream:abort_step"

#define H5VL_STREAM_OP_WAIT_QUEUE "vol-stream:wait_queue"
typedef struct H5VL_stream_wait_queue_args_t {
  uint64_t timeout_ms;
  int ready;
} H5VL_stream_wait_queue_args_t;

#define H5VL_STREAM_OP_SEEK_STEP "vol-stream:seek_step"
typedef struct H5VL_stream_seek_step_args_t {
  uint64_t step;
} H5VL_stream_seek_step_args_t;

#define H5VL_STREAM_OP_BEGIN_LOGICAL_STEP "vol-stream:begin_logical_step"
typedef struct H5VL_stream_begin_logical_step_args_t {
  uint64_t logical_id;
} H5VL_stream_begin_logical_step_args_t;

#define H5VL_STREAM_OP_GET_LOGICAL_STEPS "vol-stream:get_logical_steps"
typedef struct H5VL_stream_get_logical_steps_args_t {
  size_t* n;
  uint64_t* ids;
} H5VL_stream_get_logical_steps_args_t;

#define H5VL_STREAM_OP_GET_STEP_COUNT "vol-stream:get_step_count"
typedef struct H5VL_stream_get_step_count_args_t {
  uint64_t* count;
} H5VL_stream_get_step_count_args_t;

#define H5VL_STREAM_OP_STEP_STATUS "vol-stream:step_status"
typedef struct H5VL_stream_step_status_args_t {
  H5F_step_status_t* status;
} H5VL_stream_step_status_args_t;

#define H5VL_STREAM_OP_WAIT_SUBSCRIBERS "vol-stream:wait_subscribers"
typedef struct H5VL_stream_wait_subscribers_args_t {
  uint64_t n;
  uint64_t timeout_ms;
  int ready;
} H5VL_stream_wait_subscribers_args_t;

#define H5VL_STREAM_OP_SET_QUEUE_POLICY "vol-stream:set_queue_policy"
typedef struct H5VL_stream_set_queue_policy_args_t {
  H5VL_stream_queue_policy_t policy;
  uint64_t reserve_slots;
} H5VL_stream_set_queue_policy_args_t;

#define H5VL_STREAM_OP_SET_RETENTION_POLICY "vol-stream:set_retention_policy"
typedef struct H5VL_stream_set_retention_policy_args_t {
  size_t max_steps;
  uint64_t max_bytes;
} H5VL_stream_set_retention_policy_args_t;

#define H5VL_STREAM_OP_GET_BYTES_PUSHED "vol-stream:get_bytes_pushed"
typedef struct H5VL_stream_get_bytes_pushed_args_t {
  uint64_t* bytes;
} H5VL_stream_get_bytes_pushed_args_t;

#define H5VL_STREAM_OP_GET_SCHEMA "vol-stream:get_schema"
typedef struct H5VL_stream_get_schema_args_t {
  uint64_t timeout_ms;
  uint64_t* step;
  size_t* n;
  H5F_stream_var_t** vars;
  int ready;
} H5VL_stream_get_schema_args_t;

#define H5VL_STREAM_OP_SUBSCRIBE "vol-stream:subscribe"
typedef struct H5VL_stream_subscribe_args_t {
  size_t n;
  const char* const* paths;
  const hid_t* spaces;
  const hid_t* plists;
  const uint64_t* from_step; /* NULL, or as for H5Fsubscribe_from */
} H5VL_stream_subscribe_args_t;

#define H5VL_STREAM_OP_SUBSCRIBE_TYPE "vol-stream:subscribe_type"
typedef struct H5VL_stream_subscribe_type_args_t {
  const char* path;
  hid_t type;
} H5VL_stream_subscribe_type_args_t;

#define H5VL_STREAM_OP_SUBSCRIBE_PREDICATE "vol-stream:subscribe_predicate"
typedef struct H5VL_stream_subscribe_predicate_args_t {
  const char* path;
  H5VL_stream_pred_op_t op;
  hid_t type;
  const void* value;
} H5VL_stream_subscribe_predicate_args_t;

#define H5VL_STREAM_OP_JOIN_GROUP "vol-stream:join_group"
typedef struct H5VL_stream_join_group_args_t {
  const char* name;
} H5VL_stream_join_group_args_t;

#define H5VL_STREAM_OP_ACK_STEP "vol-stream:ack_step"
typedef struct H5VL_stream_ack_step_args_t {
  uint64_t step;
} H5VL_stream_ack_step_args_t;

#define H5VL_STREAM_OP_ACQUIRE_STEP "vol-stream:acquire_step"
typedef struct H5VL_stream_acquire_step_args_t {
  uint64_t timeout_ms;
  const H5F_stream_step_t** step;
  int ready;
} H5VL_stream_acquire_step_args_t;

#define H5VL_STREAM_OP_RELEASE_STEP "vol-stream:release_step"
typedef struct H5VL_stream_release_step_args_t {
  const H5F_stream_step_t* step;
} H5VL_stream_release_step_args_t;

#define H5VL_STREAM_OP_WAIT_STEP_READY "vol-stream:wait_step_ready"
typedef struct H5VL_stream_wait_step_ready_args_t {
  uint64_t timeout_ms;
  uint64_t* step;
  uint64_t* wall_time_ns;
  int ready;
} H5VL_stream_wait_step_ready_args_t;

#define H5VL_STREAM_OP_GET_SUBSCRIBED_DATA "vol-stream:get_subscribed_data"
typedef struct H5VL_stream_get_subscribed_data_args_t {
  uint64_t timeout_ms;
  uint64_t* step;
  char** path;
  void** buf;
  size_t* size;
  uint64_t* elem_start;
  uint64_t* elem_count;
  uint32_t* delivery_flags;
  int ready;
} H5VL_stream_get_subscribed_data_args_t;

#ifdef __cplusplus
}
#endif

#endif /* H5VLSTREAM_H */
