// list, schema and tail.
#include <ctime>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "commands.hpp"
#include "files.hpp"
#include "manifest/manifest.hpp"
#include "remote/attach.hpp"
#include "subscriber/replay.hpp"
#include "terminal.hpp"

namespace volstream::cli {
namespace {

using Json = nlohmann::ordered_json;

constexpr std::size_t kShownPaths = 6;
constexpr std::uint64_t kNanosPerSecond = 1'000'000'000;

std::string dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

std::string describe_time(std::uint64_t wall_time_ns) {
  const auto seconds = std::time_t(wall_time_ns / kNanosPerSecond);
  std::tm parts{};
  ::gmtime_r(&seconds, &parts);
  std::array<char, 32> text{};
  const std::size_t length = std::strftime(text.data(), text.size(), "%FT%T.", &parts);
  return std::string(text.data(), length) +
         std::to_string(1000 + wall_time_ns % kNanosPerSecond / 1'000'000).substr(1) + "Z";
}

// What both `list` and `tail` say of a step.
struct Summary {
  std::uint64_t step;
  std::uint64_t wall_time_ns;
  manifest::Indices logical_ids;
  std::vector<std::string> paths;

  [[nodiscard]] Json as_json() const {
    return {{"step", step},
            {"wall_time_ns", wall_time_ns},
            {"logical", std::vector(logical_ids.begin(), logical_ids.end())},
            {"paths", paths}};
  }

  [[nodiscard]] std::string as_text() const {
    std::string line = "step " + std::to_string(step) + "  " + describe_time(wall_time_ns);
    for (const std::uint64_t& id : logical_ids)
      line += (&id == logical_ids.data() ? "  logical " : ",") + std::to_string(id);
    for (const std::string& path : std::span(paths).first(std::min(paths.size(), kShownPaths)))
      line += "  " + printable(path);
    if (paths.size() > kShownPaths) line += concat("  and ", paths.size() - kShownPaths, " more");
    return line;
  }
};

const char* name_of(store::WriterState state) {
  return std::array{"live", "closed", "crashed"}.at(std::size_t(state));
}

std::unique_ptr<subscriber::Subscriber> listen(const std::string& path, const Deadline& deadline) {
  auto subscriber = remote::attach(path, {.only_listens = true}, deadline);
  if (!subscriber) fail_system(ENOENT, "there is no stream '", path, "'");
  return subscriber;
}

}  // namespace

int list(const std::string& path, bool json) {
  const auto snapshot = open_view(path);
  const store::WriterState state = snapshot->writer_state();
  snapshot->seek_newest();
  const Range steps{snapshot->first_step(), snapshot->state().steps};
  if (json) std::cout << '[';
  manifest::Manifest manifest;
  h5::TypeCache types;
  for (std::uint64_t step = steps.begin; step < steps.end; ++step) {
    std::pmr::monotonic_buffer_resource memory;
    const Bytes bytes = subscriber::full_manifest(snapshot, step, types);
    Decoder in(bytes);
    manifest.decode(in, memory);
    const Summary summary{step, manifest.wall_time_ns, manifest.logical_ids, manifest.paths()};
    if (json) std::cout << (step == steps.begin ? "\n" : ",\n") << dump(summary.as_json());
    if (!json) std::cout << summary.as_text() << '\n';
  }
  if (json) std::cout << "\n]\n";
  std::cout.flush();
  if (!json) {
    std::cerr << count_of(steps.size(), "step") << ", " << name_of(state)
              << (steps.begin > 0 ? concat("; those before ", steps.begin, " are no longer kept\n") : "\n");
  }
  return kSuccess;
}

int schema(const std::string& path, bool json) {
  const auto subscriber = listen(path, Deadline::now());
  const h5::Schema& entries = subscriber->schema();
  std::size_t width = 0;
  for (const auto& [name, entry] : entries) width = std::clamp<std::size_t>(name.size(), width, 60);
  Json all = Json::array();
  for (const auto& [name, entry] : entries) {
    const h5::Extent& extent = entry.extent;
    if (json) {
      Json largest = Json::array();
      for (const std::uint64_t dim : extent.max_dims)
        largest.push_back(dim == H5S_UNLIMITED ? Json() : Json(dim));
      all.push_back({{"path", name},
                     {"type", entry.type->describe()},
                     {"shape", extent.is_null ? Json() : Json(extent.dims)},
                     {"max_shape", extent.is_null ? Json() : largest},
                     {"is_attr", entry.is_attribute}});
      continue;
    }
    std::cout << std::left << std::setw(int(width)) << printable(name) << "  " << entry.type->describe()
              << "  " << (extent.is_null ? "empty" : h5::describe(extent.dims))
              << (extent.dims == extent.max_dims ? "" : " up to " + h5::describe(extent.max_dims)) << '\n';
  }
  if (json) std::cout << dump(all) << '\n';
  return kSuccess;
}

int tail(const std::string& path, std::optional<std::uint64_t> max_steps,
         std::optional<std::uint64_t> from_step, double wait_seconds, bool json) {
  const auto subscriber = listen(path, Deadline::after_ms(std::uint64_t(1000 * wait_seconds)));
  subscriber->subscribe({}, from_step);
  for (std::uint64_t shown = 0; shown != max_steps; ++shown) {
    auto step = subscriber->next(Deadline::now());
    if (!step) {
      std::cout.flush();
      step = subscriber->next(Deadline::never());
    }
    if (!step && subscriber->state() != store::WriterState::kCrashed) break;
    if (!step) {
      std::cerr << "h5stream: the writer of '" << printable(path) << "' died without closing it\n";
      return kCrashed;
    }
    const Summary summary{step->number, step->wall_time_ns, step->logical_ids, step->written_paths};
    if (json) {
      Json line = summary.as_json();
      line["missed"] = step->missed;
      std::cout << dump(line) << '\n';
    } else {
      if (step->missed > 0) std::cout << "missed " << count_of(step->missed, "step") << '\n';
      std::cout << summary.as_text() << '\n';
    }
  }
  return kSuccess;
}

}  // namespace volstream::cli
