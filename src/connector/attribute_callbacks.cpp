#include "connector/forward.hpp"

namespace volstream::connector {
namespace {

void* create_attribute(void* wrapper, const H5VL_loc_params_t* place, const char* name, hid_t type,
                       hid_t space, hid_t creation, hid_t access, hid_t transfer, void** /*request*/) {
  return h5::guarded("attr_create", [&] {
    Object& location = current(wrapper);
    const auto create_as = [&](const char* as) {
      return call_under<H5VLattr_create>(location.under, place, as, type, space, creation, access, transfer,
                                         nullptr);
    };
    const auto remove = [&](const char* removed) {
      H5VL_attr_specific_args_t args{.op_type = H5VL_ATTR_DELETE, .args = {.del = {removed}}};
      h5::check(call_under<H5VLattr_specific>(location.under, place, &args, transfer, nullptr),
                "cannot replace '", name, "'");
    };
    const auto native = [&]() -> void* {
      Stream* stream = stream_of(location);
      if (stream != nullptr && stream->in_explicit_step() && location.under.has_attribute(*place, name) &&
          is_from_earlier_step(*stream, location.under.info_at(*place), name)) {
        // A trial under another name shows that the new one can be made, so a create that fails loses
        // nothing.
        std::string trial = concat(name, '~');
        while (location.under.has_attribute(*place, trial.c_str())) trial += '~';
        void* made = create_as(trial.c_str());
        if (made == nullptr) return nullptr;
        recording(*stream, [&] {
          h5::check(Under{made, location.under.connector, H5I_ATTR}.close(), "cannot replace '", name, "'");
          remove(trial.c_str());
          remove(name);
          note_attribute_moved(*stream, location.under, *place, name, nullptr);
        });
      }
      return create_as(name);
    };
    return create(location, H5I_ATTR, native,
                  {.name = name, .is_direct = is_self(*place), .type = type, .space = space});
  });
}

// A handle that may have to follow a move, or be written in a step, must know its owner.
void* open_attribute(void* wrapper, const H5VL_loc_params_t* place, const char* name, hid_t access,
                     hid_t transfer, void** request) {
  if (!as_it_is(wrapper).file->is_anchored())
    return forward_open<H5VLattr_open, H5I_ATTR>(wrapper, place, name, access, transfer, request);
  return h5::guarded("attr_open", [&]() -> void* {
    Object& location = current(wrapper);
    void* opened = location.under.open_attribute(*place, name, access, transfer);
    return opened == nullptr ? nullptr : location.file->wrap(opened, H5I_ATTR);
  });
}

herr_t attribute_write(void* wrapper, hid_t type, const void* buffer, hid_t transfer, void** /*request*/) {
  return h5::guarded("attr_write", [&] {
    Object& object = current(wrapper);
    const auto native = [&] {
      return call_under<H5VLattr_write>(object.under, type, buffer, transfer, nullptr);
    };
    return change(stream_of(object), native, [&](Stream& stream) {
      if (stream.capture() != nullptr && variable_of(stream, object))
        stream.capture()->write_attribute(object.variable, object.under);
    });
  });
}

herr_t attribute_specific(void* wrapper, const H5VL_loc_params_t* place, H5VL_attr_specific_args_t* args,
                          hid_t transfer, void** request) {
  return h5::guarded("attr_specific", [&] {
    Object& location = current(wrapper);
    const auto native = [&] { return forward<H5VLattr_specific>(wrapper, place, args, transfer, request); };
    if (args->op_type == H5VL_ATTR_ITER) return iterating(location, native);
    if (args->op_type == H5VL_ATTR_EXISTS) return native();
    Stream* owner_stream = reach(location, *place, false).stream;
    if (owner_stream == nullptr) return native();

    std::string name;
    if (args->op_type == H5VL_ATTR_DELETE_BY_IDX) {
      const auto& index = args->args.delete_by_idx;
      const auto& owner = place->loc_data.loc_by_name;
      name = location.under.attribute_name(
          {.obj_type = place->obj_type,
           .type = H5VL_OBJECT_BY_IDX,
           .loc_data = {.loc_by_idx = {owner.name, index.idx_type, index.order, index.n, owner.lapl_id}}});
    } else {
      name = args->op_type == H5VL_ATTR_RENAME ? args->args.rename.old_name : args->args.del.name;
    }
    return change(owner_stream, native, [&](Stream& stream) {
      note_attribute_moved(stream, location.under, *place, name,
                           args->op_type == H5VL_ATTR_RENAME ? args->args.rename.new_name : nullptr);
    });
  });
}

herr_t attribute_optional(void* wrapper, H5VL_optional_args_t* args, hid_t transfer, void** request) {
  // The only native one is the old form of iteration.
  return iterating(as_it_is(wrapper),
                   [&] { return forward<H5VLattr_optional>(wrapper, args, transfer, request); });
}

}  // namespace

void set_attribute_callbacks(H5VL_class_t& cls) {
  cls.attr_cls = {.create = create_attribute,
                  .open = open_attribute,
                  .read = forward<H5VLattr_read>,
                  .write = attribute_write,
                  .get = forward<H5VLattr_get>,
                  .specific = attribute_specific,
                  .optional = attribute_optional,
                  .close = close_object};
}

}  // namespace volstream::connector
