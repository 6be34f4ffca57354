#include "connector/forward.hpp"
#include "connector/opening.hpp"
#include "connector/operations.hpp"
#include "driver/driver.hpp"
#include "driver/superblock.hpp"

namespace volstream::connector {
namespace {

constexpr unsigned kObjectsInFile = H5F_OBJ_DATASET | H5F_OBJ_GROUP | H5F_OBJ_DATATYPE | H5F_OBJ_ATTR;

// Handles that have not followed a move are in other native files.
herr_t list_objects(const Object& object, H5VL_file_get_args_t* args, hid_t transfer) {
  if (H5VLfile_get(object.under.object, object.under.connector, args, transfer, nullptr) < 0) return -1;
  const bool counts = args->op_type == H5VL_FILE_GET_OBJ_COUNT;
  std::size_t& total = counts ? *args->args.get_obj_count.count : *args->args.get_obj_ids.count;
  for (void* older : object.file->older_generations()) {
    H5VL_file_get_args_t more = *args;
    std::size_t found = 0;
    unsigned& types = counts ? more.args.get_obj_count.types : more.args.get_obj_ids.types;
    types = (types & kObjectsInFile) | H5F_OBJ_LOCAL;
    if (counts) {
      more.args.get_obj_count.count = &found;
    } else {
      auto& ids = more.args.get_obj_ids;
      ids = {.types = types,
             .max_objs = ids.max_objs - total,
             .oid_list = ids.oid_list + total,
             .count = &found};
      if (ids.max_objs == 0) break;
    }
    if (H5VLfile_get(older, object.under.connector, &more, transfer, nullptr) < 0) return -1;
    total += found;
  }
  return 0;
}

herr_t file_get(void* wrapper, H5VL_file_get_args_t* args, hid_t transfer, void** request) {
  return h5::guarded("file_get", [&] {
    if (is_bare_file(wrapper)) return call_under<H5VLfile_get>(bare_file(wrapper), args, transfer, nullptr);
    const bool lists = args->op_type == H5VL_FILE_GET_OBJ_COUNT || args->op_type == H5VL_FILE_GET_OBJ_IDS;
    if (lists && as_it_is(wrapper).file->is_anchored()) return list_objects(current(wrapper), args, transfer);
    const herr_t result = forward<H5VLfile_get>(wrapper, args, transfer, request);
    if (result < 0 || args->op_type != H5VL_FILE_GET_FAPL) return result;
    const hid_t access = args->args.get_fapl.fapl_id;
    const OpenFile& file = *as_it_is(wrapper).file;
    if (const auto& team = file.recipe()->team) {
      team->name_driver_in(access);
    } else if (driver::is_used_by(access)) {
      h5::check(H5Pset_fapl_sec2(access), "cannot report the file's driver");
    }
    if (file.is_anchored() && file.recipe()->close_degree != H5F_CLOSE_DEFAULT) {
      h5::check(H5Pset_fclose_degree(access, file.recipe()->close_degree), "cannot report the close degree");
    }
    return 0;
  });
}

// H5Fis_accessible and H5Fdelete have a name and an access list instead of an object.
herr_t by_name(H5VL_file_specific_args_t args, hid_t transfer) {
  std::optional<h5::KeptErrors> errors;
  const bool deletes = args.op_type == H5VL_FILE_DELETE;
  hid_t& access = deletes ? args.args.del.fapl_id : args.args.is_accessible.fapl_id;
  const std::string path = real_path(deletes ? args.args.del.filename : args.args.is_accessible.filename);
  if (const auto writer = arena::find_writer(path)) {
    if (deletes) fail_system(EBUSY, "cannot delete '", path, "', which is being written");
    *args.args.is_accessible.accessible = true;
    return 0;
  }
  // HDF5 also asks with a list of its own, when it looks for a plugin that can open a file.
  const Info info = info_of(access);
  const h5::Id under_access = access_for_under(access, *info);
  access = under_access;
  if (H5VLfile_specific(nullptr, under_connector(info.get()), &args, transfer, nullptr) < 0) {
    errors.emplace();
    return -1;
  }
  // Deleting a symbolic link leaves the file.
  if (deletes && !Paths().allows(path, F_OK)) store::remove_journal(path, driver::store_options());
  return 0;
}

// Whether the commit that an H5Fflush leads to does all of its work.
bool is_flushed_by_commit(Object& object) {
  const OpenFile& file = *object.file;
  return file.stream && file.stream->commits_at_flush() && file.is_over_native() && file.mounts == 0 &&
         !file.stream->medium()->is_linked && stream_of(object) == file.stream.get();
}

herr_t file_specific(void* wrapper, H5VL_file_specific_args_t* args, hid_t transfer, void** /*request*/) {
  return h5::guarded("file_specific", [&] {
    if (args->op_type == H5VL_FILE_IS_ACCESSIBLE || args->op_type == H5VL_FILE_DELETE)
      return by_name(*args, transfer);
    if (is_bare_file(wrapper))
      return call_under<H5VLfile_specific>(bare_file(wrapper), args, transfer, nullptr);
    Object& object = current(wrapper);
    if (args->op_type == H5VL_FILE_FLUSH && is_flushed_by_commit(object)) return after_flush(object, 0, true);
    if (args->op_type == H5VL_FILE_FLUSH && object.file->stream)
      object.file->stream->before_collective(mpi::Call::kFlush);
    const herr_t result = call_under<H5VLfile_specific>(object.under, args, transfer, nullptr);
    if (args->op_type == H5VL_FILE_FLUSH) return after_flush(object, result, true);
    if (args->op_type == H5VL_FILE_REOPEN && result >= 0) {
      *args->args.reopen.file = wrap_reopened(*object.file, *args->args.reopen.file);
    }
    return result;
  });
}

herr_t file_optional(void* wrapper, H5VL_optional_args_t* args, hid_t transfer, void** request) {
  return h5::guarded("file_optional", [&] {
    Object& object = current(wrapper);
    if (const auto operation = operation_numbered(args->op_type)) {
      reached_connector = true;
      perform(*operation, *object.file, args->args);
      return 0;
    }
    file_for_new_id = nullptr;
    if (const auto& team = object.file->recipe()->team; team && mpi::perform(*team, *args)) return 0;
    const auto native = [&] { return forward<H5VLfile_optional>(wrapper, args, transfer, request); };
    if (const auto stream = object.file->stream;
        stream && args->op_type == H5VL_NATIVE_FILE_START_SWMR_WRITE) {
      // Parallel HDF5 would agree to it, and then fail at the next flush.
      if (stream->medium()->team) {
        fail(Fault::kUnsupported, "an MPI job cannot write '", stream->path(),
             "' in SWMR mode; subscribers and snapshots see its steps without that");
      }
      if (stream->in_explicit_step()) {
        fail(Fault::kState, "SWMR write mode cannot start inside a step of '", stream->path(),
             "'; end the step first");
      }
      stream->check_health();
      if (native() < 0) return -1;
      stream->start_swmr();
      return 0;
    }
    if (args->op_type == H5VL_NATIVE_FILE_SET_LIBVER_BOUNDS) {
      if (native() < 0) return -1;
      // An abort opens the file again, with this list.
      const auto& bounds = static_cast<H5VL_native_file_optional_args_t*>(args->args)->set_libver_bounds;
      return H5Pset_libver_bounds(object.file->recipe()->access, bounds.low, bounds.high);
    }
    const bool changes =
        args->op_type == H5VL_NATIVE_FILE_FORMAT_CONVERT || args->op_type == H5VL_NATIVE_FILE_INCR_FILESIZE;
    return changes ? change(stream_of(object), native) : native();
  });
}

// A movable file is natively always weak, so the application's close degree is applied here.
void apply_close_degree(const Object& object, hid_t transfer) {
  const OpenFile& file = *object.file;
  const H5F_close_degree_t degree = file.recipe()->close_degree;
  if (degree != H5F_CLOSE_SEMI && degree != H5F_CLOSE_STRONG) return;
  std::vector<hid_t> ids(file.handles());
  std::size_t count = 0;
  H5VL_file_get_args_t args{
      .op_type = H5VL_FILE_GET_OBJ_IDS,
      .args = {.get_obj_ids = {kObjectsInFile | H5F_OBJ_LOCAL, ids.size(), ids.data(), &count}}};
  h5::check(list_objects(object, &args, transfer), "cannot list the file's open objects");
  if (degree == H5F_CLOSE_SEMI && count > 0)
    fail(Fault::kState, "can't close file, there are objects still open");
  for (const hid_t id : std::span(ids).first(count)) {
    while (H5Iis_valid(id) > 0 && H5Idec_ref(id) > 0) {
    }
  }
}

herr_t close(void* wrapper, hid_t transfer, void** request) {
  return h5::guarded("file_close", [&] {
    Object& object = as_it_is(wrapper);
    OpenFile& file = *object.file;
    if (file.is_anchored() && object.under.object == file.native_file()) apply_close_degree(object, transfer);
    if (file.stream && !std::exchange(file.has_closed_id, true)) file.stream->before_closing_id();
    if (!file.stream || file.handles() > 1) return close_object(wrapper, transfer, request);

    // HDF5 keeps the id of a file that fails to close, and uses it. So it gets an empty file to point at.
    const auto stream = file.stream;
    if (object.under.close(transfer) < 0) return -1;
    file.close();
    const std::exception_ptr failure = stream->take_close_failure();
    if (failure && file.is_over_native() && !h5::library_is_closing()) {
      object.under.object = file.open_placeholder();
      std::rethrow_exception(failure);
    }
    OpenFile::discard(&object);
    return 0;
  });
}

}  // namespace

void set_file_callbacks(H5VL_class_t& cls) {
  cls.file_cls.create = [](const char* name, unsigned flags, hid_t creation, hid_t access, hid_t transfer,
                           void**) {
    return h5::guarded("file_create",
                       [&]() -> void* { return open_file(name, flags, creation, access, transfer); });
  };
  cls.file_cls.open = [](const char* name, unsigned flags, hid_t access, hid_t transfer, void**) {
    return h5::guarded("file_open",
                       [&]() -> void* { return open_file(name, flags, H5I_INVALID_HID, access, transfer); });
  };
  cls.file_cls.get = file_get;
  cls.file_cls.specific = file_specific;
  cls.file_cls.optional = file_optional;
  cls.file_cls.close = close;
}

}  // namespace volstream::connector
