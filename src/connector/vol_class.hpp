// The connector as HDF5 knows it.
#pragma once

#include <H5VLstream.h>

namespace volstream::connector {

const H5VL_class_t& vol_class();

// Registers the connector if need be, and returns a new reference to its id.
hid_t register_connector();

}  // namespace volstream::connector
