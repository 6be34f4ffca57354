#include "connector/cache_thinner.hpp"

namespace volstream::connector {
namespace {

// A flush takes a microsecond or two over this many.
constexpr std::size_t kHarmlessEntries = 128;
// What was needed fades by this share at each look, so that a program which needs less comes to pay less.
constexpr std::size_t kFadingShare = 64;
constexpr std::size_t kSmallestCacheBytes = 1024;

// Leaves the cache's settings as they were.
void evict_oldest(const Under& file, const Under& root, std::size_t kept_bytes) {
  H5AC_cache_config_t config{.version = H5AC__CURR_CACHE_CONFIG_VERSION};
  file.ask_file(H5VL_NATIVE_FILE_GET_MDC_CONF, {.get_mdc_config = {&config}});
  if (!config.evictions_enabled) return;
  H5AC_cache_config_t small = config;
  small.set_initial_size = true;
  small.initial_size = small.min_size = small.max_size = std::max(kept_bytes, kSmallestCacheBytes);
  small.incr_mode = H5C_incr__off;
  small.flash_incr_mode = H5C_flash_incr__off;
  small.decr_mode = H5C_decr__off;
  file.ask_file(H5VL_NATIVE_FILE_SET_MDC_CONFIG, {.set_mdc_config = {&small}});
  const std::exception_ptr failure =
      failure_of([&] { std::ignore = root.info(); });  // any use makes it evict
  config.set_initial_size = true;
  file.ask_file(H5VL_NATIVE_FILE_SET_MDC_CONFIG, {.set_mdc_config = {&config}});
  rethrow_if(failure);
}

}  // namespace

void CacheThinner::look(const Under& file, const Under& root) {
  std::size_t bytes = 0;
  std::uint32_t entries = 0;
  file.ask_file(H5VL_NATIVE_FILE_GET_MDC_SIZE, {.get_mdc_size = {nullptr, nullptr, &bytes, &entries}});
  const std::size_t needed = needed_entries_.value_or(entries);
  needed_entries_ = needed - needed / kFadingShare;
  if (entries <= 2 * needed + kHarmlessEntries) return;
  needed_entries_.reset();
  evict_oldest(file, root, bytes / entries * (kHarmlessEntries / 4));
}

}  // namespace volstream::connector
