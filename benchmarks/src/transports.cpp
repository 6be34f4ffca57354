#include "transport.hpp"

namespace bench {

std::map<std::string, Transport> list_transports() {
  return {
      {"stream", {open_stream_only_writer, open_vol_stream_reader}},
      {"relay", {open_stream_only_writer, open_relayed_reader}},
      {"file", {open_file_kept_writer, open_vol_stream_reader}},
      {"sst", {open_sst_writer, open_sst_reader}},
      {"bp5", {open_bp5_writer, open_bp5_reader}},
      {"swmr", {open_swmr_writer, open_swmr_reader}},
      {"native", {open_native_writer, nullptr}},
      {"tcp", {open_tcp_writer, open_tcp_reader}},
      {"shm", {open_shared_memory_writer, open_shared_memory_reader}},
  };
}

}  // namespace bench
