#include "connector/forward.hpp"
#include "connector/step_rules.hpp"

namespace volstream::connector {
namespace {

// With H5L_SAME_LOC, one of a call's two objects is null and stands for the other.
void* under_or_null(void* wrapper) { return wrapper == nullptr ? nullptr : current(wrapper).under.object; }

herr_t link_specific(void* wrapper, const H5VL_loc_params_t* place, H5VL_link_specific_args_t* args,
                     hid_t transfer, void** request) {
  return h5::guarded("link_specific", [&] {
    const auto native = [&] { return forward<H5VLlink_specific>(wrapper, place, args, transfer, request); };
    if (args->op_type == H5VL_LINK_ITER) return iterating(current(wrapper), native);
    if (args->op_type != H5VL_LINK_DELETE) return native();
    return change(reach(current(wrapper), *place, true).stream, native,
                  [](Stream& stream) { note_links_changed(stream, "", false); });
  });
}

// Giving a dataset its first name is creating it, as h5py does for `group[name] = value`.
bool replaces_dataset(Stream& stream, const Under& named, const Under& location,
                      const H5VL_loc_params_t& place) {
  if (!stream.in_explicit_step() || named.type != H5I_DATASET) return false;
  const H5O_info2_t info = named.info();
  return info.rc == 0 && stream.holds(info) && location.is_hard_link(place.loc_data.loc_by_name.name) &&
         is_from_earlier_step(stream, location.info_at(place), std::nullopt);
}

herr_t create_link(H5VL_link_create_args_t* args, void* wrapper, const H5VL_loc_params_t* place,
                   hid_t creation, hid_t access, hid_t transfer, void** /*request*/) {
  return h5::guarded("link_create", [&] {
    const bool is_hard = args->op_type == H5VL_LINK_CREATE_HARD;
    Object& location = current(wrapper != nullptr ? wrapper : args->args.hard.curr_obj);
    H5VL_link_create_args_t unwrapped = *args;
    if (is_hard) unwrapped.args.hard.curr_obj = under_or_null(args->args.hard.curr_obj);
    const auto native = [&] {
      return H5VLlink_create(&unwrapped, under_or_null(wrapper), place, location.under.connector, creation,
                             access, transfer, nullptr);
    };
    const Reach link = reach(location, *place, true);
    Stream* stream = link.stream;
    if (stream == nullptr || !is_hard) return change(stream, native);
    const std::string& path = link.path;
    // Only H5Olink can reach an object that has no name.
    const auto& target = args->args.hard;
    AfterNaming task = AfterNaming::kNothing;
    if (target.curr_obj != nullptr && target.curr_loc_params.type == H5VL_OBJECT_BY_SELF) {
      const Under& named = current(target.curr_obj).under;
      H5VL_link_specific_args_t remove{.op_type = H5VL_LINK_DELETE, .args = {}};
      if (replaces_dataset(*stream, named, location.under, *place) &&
          link_specific(&location, place, &remove, transfer, nullptr) < 0)
        return -1;
      task = before_naming(*stream, named, path);
    }
    const herr_t result = change(stream, native, [&](Stream&) { note_links_changed(*stream, path, true); });
    if (result >= 0) after_naming(*stream, path, task);
    return result;
  });
}

template <auto kCall, bool kKeepsSource>
herr_t relink(void* source, const H5VL_loc_params_t* from, void* destination, const H5VL_loc_params_t* to,
              hid_t creation, hid_t access, hid_t transfer, void** /*request*/) {
  return h5::guarded("link_move", [&] {
    Object& location = current(destination != nullptr ? destination : source);
    const auto native = [&] {
      return kCall(under_or_null(source), from, under_or_null(destination), to, location.under.connector,
                   creation, access, transfer, nullptr);
    };
    const Reach link = reach(location, *to, true);
    const herr_t result = change(
        link.stream, native, [&](Stream& stream) { note_links_changed(stream, link.path, kKeepsSource); });
    if (result >= 0 && !link.path.empty()) after_naming(*link.stream, link.path);
    return result;
  });
}

}  // namespace

void set_link_callbacks(H5VL_class_t& cls) {
  cls.link_cls = {.create = create_link,
                  .copy = relink<H5VLlink_copy, true>,
                  .move = relink<H5VLlink_move, false>,
                  .get = forward<H5VLlink_get>,
                  .specific = link_specific,
                  .optional = forward<H5VLlink_optional>};
}

}  // namespace volstream::connector
