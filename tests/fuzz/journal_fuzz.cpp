// Fuzzes everything that reads a journal. An input picks one of a few journals and lists edits to it:
//
//   input = journal:u8 edit*
//   edit  = file:u8 record:u8 place:u16 kind:u8 value:u8
//
// Edited records get valid checksums again, so that the decoders behind the checksums are reached. Whatever
// the journal then says, only volstream::Error may come of it.
#include <map>

#include "manifest/manifest.hpp"
#include "store/audit.hpp"
#include "store/writer.hpp"
#include "support/simulated_disk.hpp"
#include "support/toy_mark.hpp"

namespace volstream::testing {
namespace {

constexpr const char* kPath = "/run.h5";
constexpr std::size_t kEditBytes = 6;
constexpr std::uint64_t kSteps = 8;
// A journal may rightly describe a vast file, which takes as long to check or recover as it is large.
// The simulated disk would also hold all of it in memory.
constexpr std::uint64_t kLargestFile = 1 << 20;

store::Options options_for(SimulatedDisk& disk) {
  store::Options options = toy_options();
  options.files = &disk;
  options.checkpoint_interval.reset();
  options.segment_log_bytes = 4096;
  // An edit to the head can put the writer on another host, and a reader must then not wait in earnest.
  const auto now_ns = std::make_shared<std::uint64_t>(std::uint64_t{1} << 60U);
  options.now_ns = [now_ns] { return *now_ns; };
  options.sleep = [now_ns](auto) { *now_ns += std::chrono::nanoseconds(std::chrono::seconds(25)).count(); };
  return options;
}

void add_step(store::Writer& writer, std::uint64_t step) {
  const std::uint64_t end = writer.size();
  writer.resize(end + 9000);
  writer.write(end, Bytes(5000, std::byte(step + 1)));
  writer.write(100, Bytes(step % 2 == 0 ? 40 : 4800, std::byte(step + 50)));
  writer.write(4900, Bytes(100, std::byte(step % 2)));

  const std::array<std::string, 1> paths{"/x"};
  const std::array<manifest::Index, 2> dims{step + 1, 4};
  const std::array<manifest::Index, 4> box{step, 0, 1, 4};
  manifest::Builder builder;
  builder.add_write(0, {.rank = dims.size(), .numbers = box}, Bytes(8, std::byte(step)), {});
  builder.begin(false, step, std::span(dims).first(1), 1);
  builder.add_variable(manifest::encode_names(false, paths), dims);
  writer.commit_step(builder.manifest());
}

std::unique_ptr<SimulatedDisk> make_journal(bool closed, std::uint64_t max_steps, bool through = false) {
  SimulatedDisk disk;
  store::Options options = options_for(disk);
  options.retention.max_steps = max_steps;
  store::Writer writer(kPath, store::Writer::Mode::kExclusive, options);
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    add_step(writer, step);
    if (through && step == 2) writer.write_through();
    if (step % 3 == 1 && step + 2 < kSteps) writer.checkpoint();
  }
  if (through) writer.write(0, Bytes(6000, std::byte{99}));  // an open step
  if (closed) writer.close();
  return disk.after_kill();
}

enum class Edit : std::uint8_t { kSet, kFlip, kInsert, kInsertHuge, kErase, kCut, kCount };

void edit(Bytes& bytes, std::size_t place, Edit kind, std::byte value) {
  if (bytes.empty()) return;
  const auto at = bytes.begin() + std::ptrdiff_t(place % bytes.size());
  if (kind == Edit::kSet) *at = value;
  if (kind == Edit::kFlip) *at ^= value;
  if (kind == Edit::kInsert) bytes.insert(at, value);
  if (kind == Edit::kInsertHuge) bytes.insert(at, 1 + std::size_t(value) % 9, std::byte{0xFF});
  if (kind == Edit::kErase) bytes.erase(at);
  if (kind == Edit::kCut) bytes.erase(at, bytes.end());
}

std::vector<Bytes> read_records(SimulatedDisk& disk, const std::string& path) {
  std::vector<Bytes> bodies;
  store::RecordReader records(disk.open(path, store::Access::kRead, nullptr), {});
  while (const auto body = records.next()) bodies.emplace_back(body->begin(), body->end());
  return bodies;
}

// The checksums of the records that have been written again, before and after.
using Renamed = std::map<std::uint64_t, std::uint64_t>;

void write_records(SimulatedDisk& disk, const std::string& path, std::vector<Bytes> bodies,
                   Renamed& renamed) {
  std::vector<std::uint64_t> old_chains;
  store::RecordReader records(disk.open(path, store::Access::kRead, nullptr), {});
  while (records.next()) old_chains.push_back(records.position().chain);

  const auto file = disk.open(path, store::Access::kWrite, nullptr);
  file->resize(0);
  store::RecordPosition position;
  for (std::size_t index = 0; index < bodies.size(); ++index) {
    // Heads and the first records of segments name records of other files by their checksums.
    Bytes& body = bodies[index];
    for (std::size_t at = 0; index == 0 && at + sizeof(std::uint64_t) <= body.size(); ++at) {
      const auto found = renamed.find(load<std::uint64_t>(&body[at]));
      if (found != renamed.end()) save(&body[at], found->second);
    }
    store::RecordBuilder record;
    record.begin(position).raw(body);
    position = record.write_to(*file);
    if (index < old_chains.size()) renamed[old_chains[index]] = position.chain;
  }
}

void apply_edits(SimulatedDisk& disk, ByteSpan edits) {
  const std::vector<std::string> paths = disk.paths();
  std::map<std::string, std::vector<Bytes>> records;
  for (const std::string& path : paths) {
    if (auto bodies = read_records(disk, path); !bodies.empty()) records[path] = std::move(bodies);
  }
  std::vector<std::function<void()>> unframed_edits;
  for (; edits.size() >= kEditBytes; edits = edits.subspan(kEditBytes)) {
    const std::string& path = paths[std::size_t(edits[0]) % paths.size()];
    const auto record = std::size_t(edits[1]);
    const auto apply = [place = load<std::uint16_t>(&edits[2]),
                        kind = Edit(std::size_t(edits[4]) % std::size_t(Edit::kCount)),
                        value = edits[5]](Bytes& bytes) { edit(bytes, place, kind, value); };
    if (const auto found = records.find(path); found != records.end() && record < 224) {
      apply(found->second[record % found->second.size()]);
      continue;
    }
    unframed_edits.emplace_back([&disk, path, apply] {
      Bytes bytes = disk.contents(path);
      apply(bytes);
      disk.set_contents(path, bytes);
    });
  }
  Renamed renamed;
  for (auto& [path, bodies] : records) write_records(disk, path, std::move(bodies), renamed);
  for (const auto& unframed_edit : unframed_edits) unframed_edit();
}

void may_refuse(const std::function<void()>& action) {
  try {
    action();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch)
  }
}

bool names_vast_file(const store::Snapshot& snapshot) {
  const store::Checkpoint& checkpoint = snapshot.head().checkpoint;
  return std::max({snapshot.state().high_water, snapshot.state().data_end, checkpoint.header.offset,
                   checkpoint.undo.record.offset, checkpoint.undo_data_end}) > kLargestFile;
}

void use_journal(SimulatedDisk& disk) {
  const store::Options options = options_for(disk);
  const auto open = [&] {
    auto snapshot = store::Snapshot::open(kPath, options, store::Snapshot::Identity::kThorough);
    if (!snapshot) fail(Fault::kNotFound, "no history");
    return snapshot;
  };
  bool is_vast = false;
  may_refuse([&] {
    const auto snapshot = open();
    for (const bool from_start : {false, true}) {
      may_refuse([&] {
        if (from_start) snapshot->seek_start();
        do {
          is_vast |= names_vast_file(*snapshot);
        } while (snapshot->next() != nullptr);
      });
    }
    Bytes buffer(9000 * kSteps);
    for (const std::uint64_t step : {7U, 0U, 3U, 4U, 6U}) {
      may_refuse([&] {
        std::pmr::monotonic_buffer_resource memory;
        Decoder in(snapshot->seek_step(step));
        may_refuse([&] { manifest::Manifest().decode(in, memory); });
        snapshot->read(0, buffer);
      });
    }
    store::find_leftover(*snapshot);
  });
  if (is_vast) return;
  may_refuse([&] { store::verify(*open(), [](double) {}); });
  may_refuse([&] {
    store::Writer writer(kPath, store::Writer::Mode::kOpen, options);
    if (writer.state().high_water > kLargestFile) return;
    add_step(writer, kSteps);
    writer.close();
  });
}

}  // namespace
}  // namespace volstream::testing

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  using namespace volstream::testing;
  static const std::array journals{make_journal(false, 0),       make_journal(true, 0),
                                   make_journal(false, 4),       make_journal(true, 4),
                                   make_journal(false, 0, true), make_journal(false, 4, true)};
  if (size == 0) return -1;
  const auto disk = journals.at(data[0] % journals.size())->after_kill();
  apply_edits(*disk, std::as_bytes(std::span(data, size).subspan(1)));
  use_journal(*disk);
  return 0;
}
