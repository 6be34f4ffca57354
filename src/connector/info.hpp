// The connector's part of a file access list: an H5VL_stream_config_t that owns what it points at.
#pragma once

#include <H5VLstream.h>

#include <memory>

namespace volstream::connector {

struct FreeInfo {
  void operator()(H5VL_stream_config_t* info) const;
};

using Info = std::unique_ptr<H5VL_stream_config_t, FreeInfo>;

// The list's info, or the defaults if it has none.
Info info_of(hid_t access);

hid_t under_connector(const H5VL_stream_config_t* info);

H5VL_info_class_t info_callbacks();

}  // namespace volstream::connector
