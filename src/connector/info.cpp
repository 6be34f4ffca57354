#include "connector/info.hpp"

#include <H5VLconnector_passthru.h>

#include <array>
#include <cstring>

#include "hdf5/handle.hpp"

namespace volstream::connector {
namespace {

using Config = H5VL_stream_config_t;

constexpr std::array kTexts{&Config::step_on, &Config::na, &Config::spill_dir};

struct OwnedInfo : Config {
  std::array<std::string, kTexts.size()> texts;
};

Info copy_of(const Config& config) {
  if (config.version != H5VL_STREAM_CONFIG_VERSION) {
    fail(Fault::kArgument, "the configuration has version ", config.version,
         "; fill it with H5VL_stream_config_init first");
  }
  auto owned = std::make_unique<OwnedInfo>(OwnedInfo{config, {}});
  for (std::size_t index = 0; index < kTexts.size(); ++index) {
    const char*& text = (*owned).*kTexts.at(index);
    if (text != nullptr) text = owned->texts.at(index).assign(text).c_str();
  }
  void* under_info = nullptr;
  if (config.under_vol_id > 0) {
    h5::check(
        H5VLcopy_connector_info(config.under_vol_id, &under_info, const_cast<void*>(config.under_vol_info)),
        "cannot copy the settings of the connector below");
    H5Iinc_ref(config.under_vol_id);
  }
  owned->under_vol_info = under_info;
  return Info(owned.release());
}

herr_t compare(int* result, const void* first, const void* second) {
  const auto key = [](const void* info) {
    const auto& config = *static_cast<const Config*>(info);
    const auto text = [](const char* value) { return std::string_view(value != nullptr ? value : ""); };
    return std::tuple(config.store, config.sync, text(config.step_on), text(config.na), config.arena_bytes,
                      config.history_bytes, text(config.spill_dir));
  };
  const auto order = key(first) <=> key(second);
  *result = int(order > 0) - int(order < 0);
  const auto* a = static_cast<const Config*>(first);
  const auto* b = static_cast<const Config*>(second);
  if (*result == 0 && H5VLcmp_connector_cls(result, under_connector(a), under_connector(b)) < 0) return -1;
  return *result != 0
             ? 0
             : H5VLcmp_connector_info(result, under_connector(a), a->under_vol_info, b->under_vol_info);
}

// As HDF5_VOL_CONNECTOR spells a stack: "under_vol=0;under_info={}". The other settings have their own
// variables.
herr_t to_text(const void* info, char** text) {
  return h5::guarded("info_to_str", [&] {
    const auto* config = static_cast<const Config*>(info);
    H5VL_class_value_t value = 0;
    char* under = nullptr;
    h5::check(H5VLget_value(under_connector(config), &value), "cannot identify the connector below");
    h5::check(H5VLconnector_info_to_str(config->under_vol_info, under_connector(config), &under),
              "cannot spell its settings");
    const std::string spelled =
        concat("under_vol=", value, ";under_info={", under != nullptr ? under : "", "}");
    H5free_memory(under);
    *text = static_cast<char*>(h5::check(H5allocate_memory(spelled.size() + 1, false), "out of memory"));
    std::memcpy(*text, spelled.c_str(), spelled.size() + 1);
    return 0;
  });
}

herr_t from_text(const char* text, void** info) {
  return h5::guarded("info_from_str", [&] {
    H5VL_class_value_t value = 0;
    int prefix = 0;
    const std::string_view spelled(text);
    // NOLINTNEXTLINE(*-string-to-number-*): a number out of range names no connector, which is reported below
    if (std::sscanf(text, " under_vol=%d;under_info={%n", &value, &prefix) != 1 || prefix == 0 ||
        !spelled.ends_with('}')) {
      fail(Fault::kArgument, "HDF5_VOL_CONNECTOR has '", text,
           "' after the name; it must be as in 'under_vol=0;under_info={}'");
    }
#if !H5_VERSION_GE(2, 0, 0)
    if (value == H5VL_PASSTHRU_VALUE) (void)H5VL_PASSTHRU;  // it is built in, but registered only when named
#endif
    const h5::Id under(H5VLregister_connector_by_value(value, H5P_DEFAULT), "cannot load connector ", value);
    const std::string under_text(
        spelled.substr(std::size_t(prefix), spelled.size() - std::size_t(prefix) - 1));
    void* under_info = nullptr;
    if (!under_text.empty())
      h5::check(H5VLconnector_str_to_info(under_text.c_str(), under, &under_info), "bad under_info");
    *info =
        copy_of({.version = H5VL_STREAM_CONFIG_VERSION, .under_vol_id = under, .under_vol_info = under_info})
            .release();
    return H5VLfree_connector_info(under, under_info);
  });
}

}  // namespace

void FreeInfo::operator()(Config* info) const {
  const std::unique_ptr<OwnedInfo> owned(static_cast<OwnedInfo*>(info));
  if (owned->under_vol_id <= 0) return;
  const h5::KeptErrors errors;
  H5VLfree_connector_info(owned->under_vol_id, const_cast<void*>(owned->under_vol_info));
  H5Idec_ref(owned->under_vol_id);
}

Info info_of(hid_t access) {
  void* info = nullptr;
  h5::check(H5Pget_vol_info(access, &info), "cannot read the file access list");
  return info != nullptr ? Info(static_cast<Config*>(info))
                         : copy_of({.version = H5VL_STREAM_CONFIG_VERSION});
}

hid_t under_connector(const Config* info) {
  return info != nullptr && info->under_vol_id > 0 ? info->under_vol_id : H5VL_NATIVE;
}

H5VL_info_class_t info_callbacks() {
  return {.size = sizeof(Config),
          .copy =
              [](const void* info) {
                return h5::guarded("info_copy", [&]() -> void* {
                  return copy_of(*static_cast<const Config*>(info)).release();
                });
              },
          .cmp = compare,
          .free =
              [](void* info) {
                FreeInfo()(static_cast<Config*>(info));
                return 0;
              },
          .to_str = to_text,
          .from_str = from_text};
}

}  // namespace volstream::connector
