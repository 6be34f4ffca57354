#include "net/link.hpp"

#include <dlfcn.h>

namespace volstream::net {
namespace {

// A module stands beside libvol_stream, where the run path of every binary of this project leads.
const void* load(const char* library, const char* purpose) {
  void* handle = ::dlopen(library, RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  const void* module = handle != nullptr ? ::dlsym(handle, "vol_stream_module") : nullptr;
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps the message for each thread
  if (module == nullptr) fail(Fault::kUnsupported, "this installation has no ", purpose, ": ", ::dlerror());
  return module;
}

}  // namespace

const TcpModule& tcp_module() {
  static const void* const module = load("libvol_stream_tcp.so", "network support");
  return *static_cast<const TcpModule*>(module);
}

const FabricModule& fabric_module() {
  static const void* const module = load("libvol_stream_fabric.so", "libfabric support");
  return *static_cast<const FabricModule*>(module);
}

}  // namespace volstream::net
