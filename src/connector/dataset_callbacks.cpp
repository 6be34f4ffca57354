#include "connector/addresses.hpp"
#include "connector/forward.hpp"
#include "connector/parallel_transfer.hpp"
#include "connector/staging.hpp"
#include "connector/step_rules.hpp"

namespace volstream::connector {
namespace {

// The new dataset exists before the old one goes, so a create that fails loses nothing.
void put_in_place(Stream& stream, const Under& dataset, const Under& location, const char* name, hid_t links,
                  hid_t transfer) {
  const H5VL_loc_params_t place = location.at(name);
  H5VL_link_specific_args_t remove{.op_type = H5VL_LINK_DELETE, .args = {}};
  H5VL_link_create_args_t link{.op_type = H5VL_LINK_CREATE_HARD,
                               .args = {.hard = {dataset.object, dataset.self()}}};
  h5::check(call_under<H5VLlink_specific>(location, &place, &remove, transfer, nullptr), "cannot replace '",
            name, "'");
  h5::check(H5VLlink_create(&link, location.object, &place, location.connector, links,
                            H5P_LINK_ACCESS_DEFAULT, transfer, nullptr),
            "cannot replace '", name, "'");
  note_links_changed(stream, location.path_of(name), false);
}

// With no file, nothing is ever stored, so no space must be set aside.
h5::Id without_allocation(hid_t creation) {
  h5::Id copy(H5Pcopy(creation), "cannot copy the creation list");
  if (H5Pget_layout(copy) != H5D_COMPACT)
    h5::check(H5Pset_alloc_time(copy, H5D_ALLOC_TIME_DEFAULT), "cannot defer allocation");
  return copy;
}

void* create_dataset(void* wrapper, const H5VL_loc_params_t* place, const char* name, hid_t links, hid_t type,
                     hid_t space, hid_t creation, hid_t access, hid_t transfer, void** /*request*/) {
  return h5::guarded("dataset_create", [&] {
    std::optional<h5::KeptErrors> errors;
    Object& location = current(wrapper);
    Stream* stream = stream_of(location);
    if (stream != nullptr) before_creating(*stream, location.under, name);
    const bool replaces =
        stream != nullptr && name != nullptr && stream->in_explicit_step() &&
        location.under.is_hard_link(name) &&
        is_from_earlier_step(*stream, location.under.info_at(location.under.at(name)), std::nullopt);
    const h5::Id unallocated =
        stream != nullptr && !stream->is_stored() ? without_allocation(creation) : h5::Id();
    const h5::Id uncached = without_chunk_cache(*location.file, access);
    const auto native = [&] {
      void* dataset =
          call_under<H5VLdataset_create>(location.under, place, replaces ? nullptr : name, links, type, space,
                                         unallocated.is_open() ? hid_t(unallocated) : creation,
                                         uncached.is_open() ? hid_t(uncached) : access, transfer, nullptr);
      if (dataset == nullptr) errors.emplace();
      if (dataset != nullptr && replaces) {
        // A failure is latched, and reported once the dataset has been wrapped.
        try {
          put_in_place(*stream, {dataset, location.under.connector, H5I_DATASET}, location.under, name, links,
                       transfer);
        } catch (const Error&) {
          stream->latch_failure();
        }
      }
      return dataset;
    };
    return create(location, H5I_DATASET, native,
                  {.name = name,
                   .is_direct = is_member_name(name) && !replaces,
                   .type = type,
                   .space = space,
                   .creation = creation});
  });
}

void* open_dataset(void* wrapper, const H5VL_loc_params_t* place, const char* name, hid_t access,
                   hid_t transfer, void** request) {
  return h5::guarded("dataset_open", [&] {
    std::optional<h5::KeptErrors> errors;
    const h5::Id uncached = without_chunk_cache(*as_it_is(wrapper).file, access);
    void* opened = forward_open<H5VLdataset_open, H5I_DATASET>(
        wrapper, place, name, uncached.is_open() ? hid_t(uncached) : access, transfer, request);
    if (opened == nullptr) errors.emplace();
    return opened;
  });
}

// The native objects of one H5Dread_multi or H5Dwrite_multi. There is nearly always just one.
class Unwrapped {
 public:
  Unwrapped(std::size_t count, void** wrappers) : first_(current(wrappers[0]).under) {
    for (std::size_t index = 0; count > 1 && index < count; ++index) {
      const Under& under = current(wrappers[index]).under;
      int order = 0;
      if (under.connector != first_.connector &&
          (H5VLcmp_connector_cls(&order, under.connector, first_.connector) < 0 || order != 0)) {
        fail(Fault::kArgument, "the datasets of one call must be stacked on the same connector");
      }
      all_.push_back(under.object);
    }
  }

  void** objects() { return all_.empty() ? &first_.object : all_.data(); }
  [[nodiscard]] hid_t connector() const { return first_.connector; }

 private:
  Under first_;
  std::vector<void*> all_;
};

bool is_in_parallel_file(const Object& object) { return object.file->recipe()->team != nullptr; }

// Whether the dataset's elements only pass through.
bool is_unstored(Object& object) {
  Stream* stream = stream_of(object);
  return stream != nullptr && !stream->is_stored() && variable_of(*stream, object);
}

// HDF5 would look for external storage on this host, and give fill values for a source that it cannot open.
void check_remote_read(const Object& dataset) {
  if (h5::Storage::of(dataset.under.creation_list()).elsewhere) {
    fail(Fault::kUnsupported,
         "a virtual dataset, or one with external storage, cannot be read through a relay; ",
         "open the files that have its elements");
  }
}

[[noreturn]] void refuse_reading() {
  fail(Fault::kUnsupported, "a dataset cannot be read back with VOL_STREAM_STORE=none, which keeps no data");
}

// NOLINTBEGIN(*-c-arrays): the callbacks' signatures
herr_t read(std::size_t count, void* wrappers[], hid_t types[], hid_t memory_spaces[], hid_t file_spaces[],
            hid_t transfer, void* buffers[], void** request) {
  return h5::guarded("dataset_read", [&] {
    bool is_parallel = false;
    for (void* wrapper : std::span(wrappers, count)) {
      Object& object = current(wrapper);
      if (is_unstored(object)) refuse_reading();
      if (net::Address::is_one(object.file->recipe()->path)) check_remote_read(object);
      is_parallel |= is_in_parallel_file(object);
    }
    if (is_parallel) {
      for (std::size_t index = 0; index < count; ++index) {
        const Transfer one{types[index], memory_spaces[index], file_spaces[index], transfer, buffers[index]};
        if (read_in_parallel(as_it_is(wrappers[index]), one) < 0) return -1;
      }
      return 0;
    }
    Unwrapped datasets(count, wrappers);
    const herr_t result = H5VLdataset_read(count, datasets.objects(), datasets.connector(), types,
                                           memory_spaces, file_spaces, transfer, buffers, request);
    wrap_request(*as_it_is(wrappers[0]).file, request);
    return result;
  });
}

// For a call that may have changed elements which the manifest will not list.
void note_unlisted(Object& object) {
  Stream* stream = stream_of(object);
  if (stream != nullptr && stream->capture() != nullptr) stream->capture()->reshape();
}

// HDF5 does not take back the part of a change that it had made before it failed.
herr_t failed(std::span<void*> wrappers) {
  for (void* wrapper : wrappers) note_unlisted(as_it_is(wrapper));
  return -1;
}

// With no file, the capture is the write: one with bad arguments changes nothing, and the step can go on.
template <class Record>
void capture_write(Object& object, Record record) {
  Stream* stream = stream_of(object);
  if (stream == nullptr) return;
  const auto capture = [&] {
    // A commit flushes only the chunk caches of the stream's own opens.
    if (stream->medium()->is_linked && !stream->has_ranks()) object.under.flush_dataset();
    const VariablePointer& variable = variable_of(*stream, object);
    if (variable && variable->storage.elsewhere) note_unlisted(object);
    if (variable && stream->flush_order() != nullptr) stream->flush_order()->changed(variable);
    if (variable && stream->capture() != nullptr) record(*stream->capture(), variable);
  };
  if (stream->is_stored()) return recording(*stream, capture);
  try {
    capture();
  } catch (const Error&) {
    if (stream->has_ranks() && stream->in_explicit_step()) stream->latch_failure();
    throw;
  }
}

EarlyCopy copy_early(Object& object, const Transfer& transfer) {
  Stream* stream = stream_of(object);
  if (stream == nullptr || stream->capture() == nullptr || !object.variable) return {};
  return stream->capture()->copy_early(*object.variable, transfer);
}

void apply_write_rule(Object& object) {
  Stream* stream = stream_of(object);
  if (stream != nullptr && stream->rules() != nullptr && object.variable)
    after_writing(*stream, object.variable);
}

herr_t dataset_write(std::size_t count, void* wrappers[], hid_t types[], hid_t memory_spaces[],
                     hid_t file_spaces[], hid_t transfer, const void* buffers[], void** /*request*/) {
  return h5::guarded("dataset_write", [&] {
    std::size_t unstored = 0;
    bool is_parallel = false;
    for (void* wrapper : std::span(wrappers, count)) {
      Object& object = current(wrapper);
      if (Stream* stream = stream_of(object)) begin_writing(*stream, object);
      unstored += is_unstored(object) ? 1 : 0;
      is_parallel |= is_in_parallel_file(object);
    }
    const auto transfer_of = [&](std::size_t index) {
      return Transfer{types[index], memory_spaces[index], file_spaces[index], transfer, buffers[index]};
    };
    std::optional<manifest::Payload> copied;
    if (unstored == 0 && is_parallel) {
      for (std::size_t index = 0; index < count; ++index) {
        if (write_in_parallel(as_it_is(wrappers[index]), transfer_of(index)) < 0)
          return failed({wrappers, count});
      }
    } else if (unstored == 0) {
      Unwrapped datasets(count, wrappers);
      EarlyCopy copy = count == 1 ? copy_early(as_it_is(wrappers[0]), transfer_of(0)) : EarlyCopy();
      if (H5VLdataset_write(count, datasets.objects(), datasets.connector(), types, memory_spaces,
                            file_spaces, transfer, buffers, nullptr) < 0) {
        return failed({wrappers, count});
      }
      copied = copy.wait();
    } else if (unstored != count) {
      fail(Fault::kArgument, "one call cannot write both to a stream with no file and to a file");
    } else if (is_parallel && mpi::is_collective(transfer)) {
      stream_of(as_it_is(wrappers[0]))->after_collective();
    }
    for (std::size_t index = 0; index < count; ++index) {
      capture_write(as_it_is(wrappers[index]), [&](Capture& capture, const VariablePointer& variable) {
        capture.write(variable, transfer_of(index), copied);
      });
    }
    for (void* wrapper : std::span(wrappers, count)) apply_write_rule(as_it_is(wrapper));
    return 0;
  });
}

herr_t stage_and_write(std::size_t count, void* wrappers[], hid_t types[], hid_t memory_spaces[],
                       hid_t file_spaces[], hid_t transfer, const void* buffers[], void** request) {
  std::optional<Staged> staged;
  const auto stage = [&] {
    Object& object = current(wrappers[0]);
    const Stream* stream = stream_of(object);
    if (stream != nullptr && stream->is_stored() && !stream->has_ranks() && object.variable)
      staged =
          Staged::of(*object.variable, {types[0], memory_spaces[0], file_spaces[0], transfer, buffers[0]});
    return 0;
  };
  if (count == 1 && h5::guarded("dataset_write", stage) < 0) return -1;
  if (!staged)
    return dataset_write(count, wrappers, types, memory_spaces, file_spaces, transfer, buffers, request);
  Transfer one = staged->transfer();
  const herr_t result = dataset_write(1, wrappers, &one.memory_type, &one.memory_space, file_spaces, transfer,
                                      &one.buffer, request);
  const h5::KeptErrors kept;
  staged.reset();
  return result;
}
// NOLINTEND(*-c-arrays)

herr_t set_extent(Object& object, Stream& stream, H5VL_dataset_specific_args_t* args, hid_t transfer) {
  const VariablePointer& variable = variable_of(stream, object);
  const h5::Indices dims(args->args.set_extent.size, variable ? variable->extent.dims.size() : 0);
  bool grows = false;
  bool shrinks = false;
  for (std::size_t axis = 0; axis < dims.size(); ++axis) {
    grows |= dims[axis] > variable->extent.dims[axis];
    shrinks |= dims[axis] < variable->extent.dims[axis];
  }
  if (grows) before_extending(stream, *variable);
  if (stream.has_ranks()) stream.before_collective(mpi::Call::kChange, hash_of(dims));
  begin_writing(stream, object);
  const auto native = [&] { return call_under<H5VLdataset_specific>(object.under, args, transfer, nullptr); };
  if ((shrinks && stream.medium()->team ? shrink_in_parallel(*stream.medium(), native) : native()) < 0) {
    note_unlisted(object);
    return -1;
  }
  if (stream.has_ranks()) stream.after_collective();
  if (grows || shrinks) {
    std::ranges::copy(dims, variable->extent.dims.begin());
    if (FlushOrder* order = stream.flush_order()) order->changed(variable);
    if (grows) variable->extended_serial = stream.step_serial();
    if (shrinks && stream.capture() != nullptr) stream.capture()->shrink(*variable);
    if (Catalog* catalog = stream.catalog()) catalog->resized(variable);
  }
  stream.check_health();
  return 0;
}

herr_t dataset_specific(void* wrapper, H5VL_dataset_specific_args_t* args, hid_t transfer, void** request) {
  return h5::guarded("dataset_specific", [&] {
    if (args->op_type == H5VL_DATASET_REFRESH && refresh_file(wrapper)) return 0;
    Object& object = current(wrapper);
    if (Stream* stream = args->op_type == H5VL_DATASET_SET_EXTENT ? stream_of(object) : nullptr) {
      return set_extent(object, *stream, args, transfer);
    }
    const herr_t result = forward<H5VLdataset_specific>(wrapper, args, transfer, request);
    return args->op_type == H5VL_DATASET_FLUSH ? after_flush(object, result) : result;
  });
}

herr_t dataset_optional(void* wrapper, H5VL_optional_args_t* args, hid_t transfer, void** request) {
  return h5::guarded("dataset_optional", [&] {
    Object& object = current(wrapper);
    const auto native = [&] { return forward<H5VLdataset_optional>(wrapper, args, transfer, request); };
    if (args->op_type == H5VL_NATIVE_DATASET_FORMAT_CONVERT) return change(stream_of(object), native);
    if (args->op_type == H5VL_NATIVE_DATASET_CHUNK_ITER) {
      bring_into_file(object, *args);
      return iterating(object, native);
    }
    if (args->op_type == H5VL_NATIVE_DATASET_CHUNK_READ && is_unstored(object)) refuse_reading();
    Stream* stream = args->op_type == H5VL_NATIVE_DATASET_CHUNK_WRITE ? stream_of(object) : nullptr;
    if (stream == nullptr) {
      if (native() < 0) return -1;
      bring_into_file(object, *args);
      return 0;
    }

    begin_writing(*stream, object);
    if (!is_unstored(object) && native() < 0) return -1;
    const auto& chunk = static_cast<H5VL_native_dataset_optional_args_t*>(args->args)->chunk_write;
    capture_write(object, [&](Capture& capture, const VariablePointer& variable) {
      capture.write_chunk(variable, chunk.offset, chunk.filters,
                          {static_cast<const std::byte*>(chunk.buf), chunk.size});
    });
    apply_write_rule(object);
    return 0;
  });
}

}  // namespace

void set_dataset_callbacks(H5VL_class_t& cls) {
  cls.dataset_cls = {.create = create_dataset,
                     .open = open_dataset,
                     .read = read,
                     .write = stage_and_write,
                     .get = forward<H5VLdataset_get>,
                     .specific = dataset_specific,
                     .optional = dataset_optional,
                     .close = close_object};
}

}  // namespace volstream::connector
