/* What HDF5 loads from HDF5_PLUGIN_PATH. It only points at the library, so a program that also links that has
 * one copy of the connector. */
#include <H5PLextern.h>
#include <H5VLstream.h>

H5PL_type_t H5PLget_plugin_type(void) { return H5PL_TYPE_VOL; }

const void* H5PLget_plugin_info(void) { return H5VL_stream_class(); }
