#include "connector/settings.hpp"

#include <algorithm>
#include <charconv>
#include <optional>

#include "arena/layout.hpp"
#include "base/held_file.hpp"
#include "connector/under.hpp"

namespace volstream::connector {
namespace {

constexpr std::uint64_t kDefaultArenaBytes = 512 << 20;
constexpr std::uint64_t kDefaultHistoryBytes = std::uint64_t{2} << 30U;
constexpr std::uint64_t kMaxArenaBytes = std::uint64_t{1} << 40U;

std::optional<std::string> text_setting(const char* field, const char* variable) {
  const std::string value = field != nullptr ? field : environment_variable(variable);
  return value.empty() ? std::nullopt : std::optional(value);
}

// The index in `names`, whose first is the default. A field counts from 1.
std::size_t choice_setting(int field, const char* variable, const std::vector<std::string>& names) {
  if (field > 0 && std::size_t(field) <= names.size()) return std::size_t(field - 1);
  const std::string value =
      field != 0 ? std::to_string(field) : text_setting(nullptr, variable).value_or(names[0]);
  if (const auto found = std::ranges::find(names, value); found != names.end())
    return std::size_t(found - names.begin());
  std::string valid;
  for (const std::string& name : names) valid += (valid.empty() ? "" : ", ") + name;
  fail(Fault::kArgument, variable, " is '", value, "'; the valid values are ", valid);
}

std::optional<std::uint64_t> bytes_setting(std::uint64_t field, const char* variable) {
  if (field != 0) return field;
  const auto text = text_setting(nullptr, variable);
  if (!text) return std::nullopt;
  std::uint64_t number = 0;
  const auto [rest, error] = std::from_chars(text->data(), text->data() + text->size(), number);
  const std::string_view suffix(rest);
  const std::size_t power =
      suffix.empty() ? 0 : std::string_view("KMGT").find(char(std::toupper(suffix[0]))) + 1;
  if (error != std::errc{} || suffix.size() > 1 || (power == 0) != suffix.empty() || number == 0 ||
      number > (std::uint64_t{1} << (62 - 10 * power))) {
    fail(Fault::kArgument, variable, " is '", *text,
         "'; it must be a positive number of bytes, with K, M, G or T if you like, such as 512M");
  }
  return number << (10 * power);
}

// To the kernel the arena is a file, and making one over the limit kills the process.
std::uint64_t default_arena_bytes() {
  return std::clamp<std::uint64_t>(file_size_limit(), arena::kMinArenaBytes, kDefaultArenaBytes);
}

bool environment_names_connector() {
  const std::string stack = environment_variable("HDF5_VOL_CONNECTOR");
  std::istringstream words(stack);
  std::string name;
  words >> name;
  return name == H5VL_STREAM_NAME || name == std::to_string(H5VL_STREAM_VALUE) ||
         stack.find(concat("under_vol=", H5VL_STREAM_VALUE, ";")) != std::string::npos;
}

}  // namespace

StepRules StepRules::parse(const std::string& text) {
  StepRules rules;
  if (text == "off") return rules;
  rules.enabled = true;
  std::istringstream list(text + ',');
  for (std::string rule; std::getline(list, rule, ',');) {
    const std::size_t colon = rule.find(':');
    const std::string path = tidy_path(colon == std::string::npos ? "" : rule.substr(colon + 1));

    if (rule == "flush") {
      rules.on_flush = true;
    } else if (rule == "extend") {
      rules.on_extend = true;
    } else if (rule.starts_with("write:") && !path.empty()) {
      rules.after_writing.push_back(path);
    } else if (rule.starts_with("create:") && !path.empty()) {
      rules.before_creating.push_back(path);
    } else if (rule != "close") {
      fail(Fault::kArgument, "VOL_STREAM_STEP_ON has the rule '", rule,
           "'; the valid rules are flush, extend, write:/PATH, create:GLOB and close, joined with commas, or "
           "off alone");
    }
  }
  return rules;
}

Settings Settings::resolve(const H5VL_stream_config_t& config) {
  Settings settings;
  settings.stored = choice_setting(config.store, "VOL_STREAM_STORE", {"file", "none"}) == 0;
  constexpr std::array kLevels{store::Sync::kNormal, store::Sync::kFull, store::Sync::kOff};
  settings.sync = kLevels.at(choice_setting(config.sync, "VOL_STREAM_SYNC", {"normal", "full", "off"}));

  const StepRules rules =
      StepRules::parse(text_setting(config.step_on, "VOL_STREAM_STEP_ON").value_or("flush"));
  if (config.step_on != nullptr || environment_names_connector()) settings.rules = rules;

  if (const auto network = text_setting(config.na, "VOL_STREAM_NA"); network && *network != "na+sm") {
    settings.relay = net::Address::with_scheme(*network);
    if (!settings.relay) {
      fail(Fault::kArgument, "VOL_STREAM_NA is '", *network,
           "'; the valid values are na+sm, and tcp, tls or ofi+PROVIDER with ://HOST:PORT if you like");
    }
  }
  settings.arena_bytes =
      bytes_setting(config.arena_bytes, "VOL_STREAM_ARENA_BYTES").value_or(default_arena_bytes());
  if (settings.arena_bytes < arena::kMinArenaBytes || settings.arena_bytes > kMaxArenaBytes) {
    fail(Fault::kArgument, "VOL_STREAM_ARENA_BYTES is ", settings.arena_bytes, "; it must be from 64K to 1T");
  }
  const auto history_bytes = bytes_setting(config.history_bytes, "VOL_STREAM_HISTORY_BYTES");
  settings.history_bytes = history_bytes.value_or(kDefaultHistoryBytes);
  settings.history_bytes_is_default = !history_bytes;
  // Not /tmp, which is often in memory.
  settings.spill_folder = text_setting(config.spill_dir, "VOL_STREAM_SPILL_DIR")
                              .value_or(text_setting(nullptr, "TMPDIR").value_or("/var/tmp"));
  return settings;
}

}  // namespace volstream::connector
