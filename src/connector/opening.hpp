// H5Fcreate, H5Fopen and H5Freopen: deciding what lies under the native file.
#pragma once

#include "connector/object.hpp"

namespace volstream::connector {

// `creation` is invalid for an open. Null, with the native error on the stack, if the connector below
// refuses.
Object* open_file(const char* name, unsigned flags, hid_t creation, hid_t access, hid_t transfer);

// Wraps the native file that reopening `original` gave.
Object* wrap_reopened(const OpenFile& original, void* native_file);

// The same list, for the connector below.
h5::Id access_for_under(hid_t access, const H5VL_stream_config_t& info);

}  // namespace volstream::connector
