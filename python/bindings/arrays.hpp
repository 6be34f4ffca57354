// NumPy arrays over a step's memory. Everything here needs the GIL.
#pragma once

#include "form.hpp"
#include "subscriber/step.hpp"

namespace volstream::python {

// An object that keeps a step, and so its block of the arena, for as long as an array refers to it.
nb::object step_owner(std::shared_ptr<subscriber::Step> step);

// A read-only view that `owner` keeps valid.
nb::object view(nb::handle dtype, manifest::Indices shape, const std::byte* data, nb::handle owner);

// A new array, for a form that has strings or sequences. Elements that `mask` has are None.
nb::object object_array(const Form& form, nb::handle dtype, manifest::Indices shape, const std::byte* data,
                        const std::byte* mask, nb::handle owner);

}  // namespace volstream::python
