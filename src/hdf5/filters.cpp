#include "hdf5/filters.hpp"

#include "hdf5/scratch.hpp"

namespace volstream::h5 {
namespace {

constexpr const char* kSettingUp = "cannot set up the filters";
constexpr std::size_t kMaxParameters = 256;  // as many as H5Pget_filter2 gives
constexpr std::size_t kMaxCodecs = 16;
constexpr manifest::Coordinates kOrigin{};
constexpr unsigned kWasMissing = 2;

std::vector<Filter> filters_of(hid_t creation) {
  constexpr const char* kInspecting = "cannot inspect a list of filters";
  std::vector<Filter> filters(std::size_t(check(H5Pget_nfilters(creation), kInspecting)));
  for (unsigned index = 0; Filter& filter : filters) {
    std::size_t count = kMaxParameters;
    filter.parameters.resize(count);
    filter.id = check(H5Pget_filter2(creation, index++, &filter.flags, &count, filter.parameters.data(), 0,
                                     nullptr, nullptr),
                      kInspecting);
    if (count > kMaxParameters)
      fail(Fault::kUnsupported, "filter ", filter.id, " has ", count, " parameters; the limit is ",
           kMaxParameters);
    filter.parameters.resize(count);
  }
  return filters;
}

std::vector<Filter> parse(ByteSpan bytes) {
  std::vector<Filter> filters;
  for (Decoder in(bytes); !in.rest().empty();) {
    if (filters.size() == H5Z_MAX_NFILTERS) Decoder::malformed();
    Filter& filter = filters.emplace_back();
    filter.id = H5Z_filter_t(in.at_most(H5Z_FILTER_MAX));
    const auto flags = unsigned(in.at_most(H5Z_FLAG_OPTIONAL | kWasMissing));
    filter.flags = flags & H5Z_FLAG_OPTIONAL;
    filter.was_missing = (flags & kWasMissing) != 0;
    filter.parameters.resize(in.at_most(kMaxParameters));
    for (unsigned& parameter : filter.parameters) parameter = unsigned(in.at_most(UINT_MAX));
  }
  return filters;
}

}  // namespace

Bytes encode_filters(std::span<const Filter> filters) {
  Encoder out;
  for (const Filter& filter : filters) {
    out.varint(unsigned(filter.id));
    out.varint((filter.flags & H5Z_FLAG_OPTIONAL) | (filter.was_missing ? kWasMissing : 0));
    out.varint(filter.parameters.size());
    for (const unsigned parameter : filter.parameters) out.varint(parameter);
  }
  return out.copy();
}

Bytes encode_filters(hid_t creation) {
  std::vector<Filter> filters = filters_of(creation);
  const Quiet quiet;
  for (Filter& filter : filters) {
    unsigned abilities = 0;  // unlike H5Zfilter_avail, this loads no plugin
    filter.was_missing = filter.id >= H5Z_FILTER_RESERVED && H5Zget_filter_info(filter.id, &abilities) < 0;
    if (filter.was_missing) H5Eclear2(H5E_DEFAULT);
  }
  return encode_filters(filters);
}

Id decode_filters(ByteSpan filters) {
  Id creation(H5Pcreate(H5P_DATASET_CREATE), kSettingUp);
  for (const Filter& filter : parse(filters)) {
    if (H5Zfilter_avail(filter.id) <= 0) {
      fail(Fault::kUnsupported, "HDF5 filter ", filter.id,
           " is not installed; add its folder to HDF5_PLUGIN_PATH");
    }
    check(
        H5Pset_filter(creation, filter.id, filter.flags, filter.parameters.size(), filter.parameters.data()),
        kSettingUp);
  }
  return creation;
}

void check_filters(ByteSpan filters) {
  if (filters.empty()) return;
  const Quiet quiet;
  for (const Filter& filter : filters_of(decode_filters(filters))) {
    unsigned abilities = 0;
    check(H5Zget_filter_info(filter.id, &abilities), kSettingUp);
    if ((abilities & H5Z_FILTER_CONFIG_ENCODE_ENABLED) == 0)
      fail(Fault::kUnsupported, "HDF5 filter ", filter.id, " cannot compress");
  }
}

std::optional<Deflate> as_deflate(ByteSpan filters, std::size_t element_size) {
  const std::vector<Filter> all = parse(filters);
  if (all.empty() || all.size() > 2) return std::nullopt;
  const Filter& last = all.back();
  if (last.id != H5Z_FILTER_DEFLATE || last.parameters.size() != 1 || last.parameters[0] > 9)
    return std::nullopt;
  if (all.size() == 1) return Deflate{.level = last.parameters[0]};
  // A stored shuffle names its size, which for a variable-length type is not that of the elements in memory.
  const std::vector<unsigned>& size = all.front().parameters;
  if (all.front().id != H5Z_FILTER_SHUFFLE || (!size.empty() && size[0] != element_size)) return std::nullopt;
  return Deflate{.level = last.parameters[0], .shuffled_bytes = element_size};
}

Bytes read_chunk(hid_t dataset, Indices origin, std::uint32_t& filter_mask) {
  constexpr const char* kReading = "cannot read a chunk";
  hsize_t stored = 0;
  // H5Dget_chunk_info_by_coord would go through every chunk before this one.
  if (H5Dget_chunk_storage_size(dataset, origin.data(), &stored) < 0) H5Eclear2(H5E_DEFAULT);
  if (stored == 0) return {};
  Bytes chunk(stored);
#if H5_VERSION_GE(2, 0, 0)
  std::size_t size = chunk.size();
  check(H5Dread_chunk2(dataset, H5P_DEFAULT, origin.data(), &filter_mask, chunk.data(), &size), kReading);
#else
  check(H5Dread_chunk(dataset, H5P_DEFAULT, origin.data(), &filter_mask, chunk.data()), kReading);
#endif
  return chunk;
}

ChunkCodec::ChunkCodec(TypePointer type, ByteSpan filters, bool are_set_up, Indices chunk_dims)
    : type_(std::move(type)),
      chunk_bytes_(manifest::times(manifest::product(chunk_dims), type_->size())),
      deflate_(as_deflate(filters, type_->size())),
      access_(H5Pcreate(H5P_DATASET_ACCESS), kSettingUp),
      space_(H5Screate_simple(int(chunk_dims.size()), chunk_dims.data(), nullptr), kSettingUp) {
  if (type_->has_pointers()) fail(Fault::kUnsupported, "variable-length data cannot pass through filters");
  check(H5Pset_chunk_cache(access_, 0, 0, 1), kSettingUp);
  create(filters, chunk_dims);
  std::vector<Filter> wanted = parse(filters);
  if (!are_set_up && std::ranges::none_of(wanted, &Filter::was_missing)) return;
  // Most write their own parameters over the same ones again, but bitshuffle puts them in front once more.

  const std::vector<Filter> made = filters_of(Id(H5Dget_create_plist(dataset_), kSettingUp));
  for (std::size_t index = 0; index < wanted.size(); ++index) {
    std::vector<unsigned>& parameters = wanted[index].parameters;
    const std::size_t added = made.at(index).parameters.size() - parameters.size();
    if ((are_set_up || wanted[index].was_missing) && added <= parameters.size())
      parameters.erase(parameters.begin(), parameters.begin() + std::ptrdiff_t(added));
  }
  create(encode_filters(wanted), chunk_dims);
}

void ChunkCodec::create(ByteSpan filters, Indices chunk_dims) {
  creation_ = decode_filters(filters);
  check(H5Pset_chunk(creation_, int(chunk_dims.size()), chunk_dims.data()), kSettingUp);
  create();
}

void ChunkCodec::create() {
  dataset_ = {};
  file_ = scratch_file();
  dataset_ = Id(H5Dcreate2(file_, "chunk", type_->id(), space_, H5P_DEFAULT, creation_, access_), kSettingUp);
  filter_mask_.reset();
}

void ChunkCodec::decode(std::uint32_t filter_mask, ByteSpan chunk, std::byte* out) {
  constexpr const char* kDecoding = "cannot decode a chunk";
  // HDF5 has the last word on a chunk that looks wrong.
  if (deflate_ && filter_mask == 0 && deflate_->decode(chunk, {out, chunk_bytes_})) return;
  // HDF5 keeps the mask of a chunk that is overwritten in place, so each mask has a dataset of its own.
  if (!dataset_.is_open() || filter_mask_.value_or(filter_mask) != filter_mask) create();
  check(H5Dwrite_chunk(dataset_, H5P_DEFAULT, filter_mask, kOrigin.data(), chunk.size(), chunk.data()),
        kDecoding);
  // Until a dataset is opened again, HDF5 takes the mask of the chunk that it has just made to be 0.
  if (!std::exchange(filter_mask_, filter_mask) && filter_mask != 0) {
    dataset_ = {};
    dataset_ = Id(H5Dopen2(file_, "chunk", access_), kDecoding);
  }
  check(H5Dread(dataset_, type_->id(), H5S_ALL, H5S_ALL, H5P_DEFAULT, out), kDecoding);
}

Bytes ChunkCodec::encode(const std::byte* values, std::uint32_t& filter_mask) {
  filter_mask = 0;
  if (deflate_) return deflate_->encode({values, chunk_bytes_});
  // An optional filter that declined the last chunk would be left out of this one too.
  if (!dataset_.is_open() || filter_mask_.value_or(0) != 0) create();
  check(H5Dwrite(dataset_, type_->id(), H5S_ALL, H5S_ALL, H5P_DEFAULT, values), "cannot compress values");
  Bytes chunk = read_chunk(dataset_, kOrigin, filter_mask);
  if (chunk.empty()) fail(Fault::kLibrary, "cannot compress values: HDF5 stored no chunk");
  filter_mask_ = filter_mask;
  return chunk;
}

ChunkCodec& ChunkCodecs::find(const TypePointer& type, ByteSpan filters, bool are_set_up,
                              Indices chunk_dims) {
  auto key = std::tuple(type.get(), Bytes(filters.begin(), filters.end()), are_set_up,
                        std::vector(chunk_dims.begin(), chunk_dims.end()));
  if (codecs_.size() >= kMaxCodecs && !codecs_.contains(key)) codecs_.clear();
  return codecs_.try_emplace(std::move(key), type, filters, are_set_up, chunk_dims).first->second;
}

}  // namespace volstream::h5
