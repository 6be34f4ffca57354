#include "subscriber/history.hpp"

#include "driver/sharing.hpp"
#include "driver/superblock.hpp"
#include "subscriber/replay.hpp"

namespace volstream::subscriber {
namespace {

class PlainFile final : public History {
 public:
  PlainFile(const std::string& path, std::unique_ptr<store::File> bytes, h5::TypeCache& types)
      : path_(path),
        bytes_(std::move(bytes)),
        modified_ns_(bytes_->status().modified_ns),
        file_(open_unlocked(path)),
        objects_(file_, types),
        schema_(h5::read_schema(file_, types)),
        manifest_(h5::manifest_of_everything(schema_, modified_ns_, {})) {}

  [[nodiscard]] std::uint64_t id() const override { return id_of_plain_file(modified_ns_); }
  bool is_current() override { return !is_changed() && !is_replaced(*bytes_, path_); }
  std::uint64_t first_step() override { return 0; }
  std::uint64_t steps() override { return 1; }
  store::WriterState writer_state() override { return store::WriterState::kClosed; }
  h5::Schema schema() override { return schema_; }
  ByteSpan seek(std::uint64_t /*step*/) override { return manifest_; }
  const h5::TypePointer& type_of(const manifest::Variable& variable) override {
    return objects_.find(variable).type;
  }

  const std::byte* read(const manifest::Variable& variable, const manifest::Region& region,
                        StepMemory& memory) override {
    return unless_changed(objects_.find(variable).read(region, memory));
  }

  std::optional<FilteredChunk> read_chunk(const manifest::Variable& variable, const manifest::Region& region,
                                          StepMemory& memory) override {
    return unless_changed(objects_.find(variable).read_chunk(region, memory));
  }

 private:
  [[nodiscard]] bool is_changed() const { return bytes_->status().modified_ns != modified_ns_; }

  template <class Read>
  Read unless_changed(Read read) {
    if (is_changed())
      fail(Fault::kForeign, "the file was changed while it was being read, and has no history");
    return read;
  }

  // A subscriber must not keep a writer from opening the file, but a writer that has it already is respected.
  static h5::Id open_unlocked(const std::string& path) {
    auto file = store::posix_file_system().open(path, store::Access::kRead, nullptr);
    if (!file) fail_system(ENOENT, "unable to open file: name = '", path, "'");
    file->lock_as_hdf5(false);
    file->unlock_as_hdf5();
    const h5::Id access = h5::lockless_file_access();
    // It is not offered, so it shares no open file's state.
    const auto medium = std::make_shared<driver::PlainMedium>(std::move(file));
    driver::use_medium(access, path, medium);
    return h5::Id(H5Fopen(path.c_str(), H5F_ACC_RDONLY, access), "cannot open '", path, "'");
  }

  std::string path_;
  std::unique_ptr<store::File> bytes_;
  std::uint64_t modified_ns_;
  h5::Id file_;
  StoredObjects objects_;
  h5::Schema schema_;
  Bytes manifest_;
};

}  // namespace

bool History::is_replaced(store::File& file, const std::string& path) {
  const auto status = Paths().stat(path);
  return status && status->st_ino != file.status().inode;
}

std::unique_ptr<History> History::open(const std::string& path, h5::TypeCache& types) {
  if (auto snapshot =
          store::Snapshot::open(path, driver::store_options(), store::Snapshot::Identity::kThorough)) {
    return std::make_unique<Replay>(std::move(snapshot), types);
  }
  auto file = driver::open_unmarked(path);
  if (!file) return nullptr;
  const h5::Quiet quiet;
  return std::make_unique<PlainFile>(path, std::move(file), types);
}

}  // namespace volstream::subscriber
