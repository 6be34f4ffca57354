// A program that asks where its data is may go on to read the file there by itself.
#pragma once

#include "connector/object.hpp"

namespace volstream::connector {

// If the native dataset operation `args` gives out addresses, puts what is committed there into the file.
// Call it before an iteration, and after any other.
void bring_into_file(Object& dataset, const H5VL_optional_args_t& args);

}  // namespace volstream::connector
