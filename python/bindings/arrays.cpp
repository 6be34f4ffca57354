#include "arrays.hpp"

namespace volstream::python {
namespace {

using Kind = Form::Kind;
using StepPointer = std::shared_ptr<subscriber::Step>;

nb::object new_array(nb::handle dtype, manifest::Indices shape, const std::byte* data) {
  static_assert(sizeof(npy_intp) == sizeof(manifest::Index));
  return checked(PyArray_NewFromDescr(&PyArray_Type, reinterpret_cast<PyArray_Descr*>(dtype.inc_ref().ptr()),
                                      int(shape.size()), reinterpret_cast<const npy_intp*>(shape.data()),
                                      nullptr, const_cast<std::byte*>(data), 0, nullptr));
}

// Turns elements in HDF5's memory into NumPy's.
class ObjectFiller {
 public:
  explicit ObjectFiller(nb::handle owner) : owner_(owner) {}

  nb::object array(const Form& form, nb::handle dtype, manifest::Indices shape, const std::byte* data,
                   const std::byte* mask) {
    if (!form.has_objects()) return view(dtype, shape, data, owner_);
    nb::object result = new_array(dtype, shape, nullptr);  // zeroed, and NumPy reads a null object as None
    auto* out = static_cast<std::byte*>(PyArray_DATA(as_array(result)));
    const std::size_t count = manifest::product(shape);
    const std::string_view marks = text_of({mask, mask == nullptr ? 0 : count});
    const auto next = [&](std::size_t from) { return mask == nullptr ? from : marks.find('\0', from); };
    for (std::size_t index = next(0); index < count; index = next(index + 1)) {
      fill(form, data + index * form.size, out + index * form.numpy_size());
    }
    return result;
  }

 private:
  void fill(const Form& form, const std::byte* from, std::byte* to) {
    if (form.kind == Kind::kString) {
      const auto* text = load<const char*>(from);
      save(to, (text == nullptr ? nb::none() : to_python(text)).release().ptr());
    } else if (form.kind == Kind::kSequence) {
      const auto sequence = load<hvl_t>(from);
      const Form& item = form.members[0].form;
      nb::object& dtype = item_dtypes_[&item];
      if (!dtype.is_valid()) dtype = item.dtype();
      const manifest::Index length = sequence.len;
      save(to, array(item, dtype, {&length, 1},
                     length == 0 ? from : static_cast<const std::byte*>(sequence.p), nullptr)
                   .release()
                   .ptr());
    } else if (!form.has_objects()) {
      std::memcpy(to, from, form.size);
    } else if (form.kind == Kind::kArray) {
      const Form& item = form.members[0].form;
      for (std::size_t index = 0; index < form.size / item.size; ++index)
        fill(item, from + index * item.size, to + index * item.numpy_size());
    } else {
      for (const Form::Member& member : form.members)
        fill(member.form, from + member.offset, to + member.offset);
    }
  }

  nb::handle owner_;
  std::map<const Form*, nb::object> item_dtypes_;
};

}  // namespace

nb::object step_owner(StepPointer step) {
  return nb::capsule(new StepPointer(std::move(step)), [](void* pointer) noexcept {
    std::unique_ptr<StepPointer> owned(static_cast<StepPointer*>(pointer));
    // The last step of a channel closes its datatypes.
    const auto is_last = [](const subscriber::Item& item) { return item.channel.use_count() == 1; };
    if (std::ranges::any_of((*owned)->items, is_last)) in_hdf5([&] { owned.reset(); });
  });
}

nb::object view(nb::handle dtype, manifest::Indices shape, const std::byte* data, nb::handle owner) {
  nb::object array = new_array(dtype, shape, data);
  if (PyArray_SetBaseObject(as_array(array), owner.inc_ref().ptr()) != 0) throw nb::python_error();
  return array;
}

nb::object object_array(const Form& form, nb::handle dtype, manifest::Indices shape, const std::byte* data,
                        const std::byte* mask, nb::handle owner) {
  return ObjectFiller(owner).array(form, dtype, shape, data, mask);
}

}  // namespace volstream::python
