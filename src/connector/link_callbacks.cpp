#include "connector/forward.hpp"
#include "connector/step_rules.hpp"

namespace volstream::connector {
namespace {

// With H5L_SAME_LOC, one of a call's two objects is null and stands for the other.
void* under_or_null(void* wrapper) { return wrapper == nullptr ? nullptr : current(wrapper).under.object; }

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
    const AfterNaming task = target.curr_obj != nullptr && target.curr_loc_params.type == H5VL_OBJECT_BY_SELF
                                 ? before_naming(*stream, current(target.curr_obj).under, path)
                                 : AfterNaming::kNothing;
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
