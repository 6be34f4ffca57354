// prune and revert.
#include <sys/stat.h>

#include <filesystem>
#include <iostream>

#include "commands.hpp"
#include "driver/driver.hpp"
#include "files.hpp"
#include "hdf5/schema.hpp"
#include "manifest/manifest.hpp"
#include "store/audit.hpp"
#include "terminal.hpp"

namespace volstream::cli {
namespace {

std::uint64_t disk_usage(const std::string& folder) {
  std::uint64_t bytes = 0;
  for (const auto& entry : std::filesystem::directory_iterator(folder)) {
    struct stat status{};
    if (::stat(entry.path().c_str(), &status) == 0) bytes += 512 * std::uint64_t(status.st_blocks);
  }
  return bytes;
}

}  // namespace

int prune(const std::string& path, std::uint64_t keep) {
  refuse_if_live(path);
  const auto snapshot = open_history(path);
  const std::uint64_t before = disk_usage(store::journal_path(path));
  store::Options options = maintenance_options();
  options.retention = {.max_steps = keep};
  store::Writer writer(path, store::Writer::Mode::kOpen, options);
  driver::clear_write_flags(writer);
  writer.commit();
  writer.close();
  store::free_unneeded_payloads(*snapshot);
  const std::uint64_t after = disk_usage(store::journal_path(path));
  std::cout << "'" << printable(path) << "': kept "
            << count_of(writer.state().steps - snapshot->first_step(), "step") << " and freed "
            << describe_bytes(before - std::min(before, after)) << '\n';
  return kSuccess;
}

int revert(const std::string& path, std::uint64_t step) {
  refuse_if_live(path);
  const auto snapshot = open_history(path);
  std::pmr::monotonic_buffer_resource memory;
  manifest::Manifest original;
  Decoder in(snapshot->seek_step(step));
  original.decode_heading(in, memory);
  h5::TypeCache types;
  const Bytes manifest = h5::manifest_of_everything(
      h5::read_schema(driver::SnapshotFile(snapshot).id(), types), wall_time_now_ns(), original.logical_ids);

  // The store keeps only the bytes that differ.
  store::Writer writer(path, store::Writer::Mode::kOpen, maintenance_options());
  driver::SnapshotMedium source(snapshot);
  ProgressBar progress("reverting");
  try {
    Bytes buffer(store::kMaxBlobBytes);
    for (std::uint64_t at = 0; at < source.size(); at += buffer.size()) {
      const auto piece = std::span(buffer).first(std::min<std::uint64_t>(buffer.size(), source.size() - at));
      source.read(at, piece, false);
      writer.write(at, piece);
      progress.show(0.5 * double(at) / double(source.size()));
    }
    writer.resize(source.size());
    writer.commit_step(manifest);
  } catch (const Error&) {
    writer.close();
    throw;
  }
  writer.checkpoint([&](double fraction) { progress.show(0.5 + 0.5 * fraction); });
  writer.close();
  std::cout << "'" << printable(path) << "': step " << writer.state().steps - 1 << " restores step " << step
            << '\n';
  return kSuccess;
}

}  // namespace volstream::cli
