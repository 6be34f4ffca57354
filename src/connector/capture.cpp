#include "connector/capture.hpp"

#include "manifest/pattern.hpp"

namespace volstream::connector {
namespace {

using manifest::Encoding;
using manifest::Payload;

// Values up to these sizes go in the manifest too, since replaying them from the file would cost far more
// than writing them did. The second is for those that live in an object header.
constexpr std::size_t kInlineBytes = 16;
constexpr std::size_t kInlineHeaderBytes = 1024;

}  // namespace

std::size_t Capture::index_of(const VariablePointer& variable) {
  if (variable->step_serial != serial_) {
    publisher_.begin_step();
    variable->step_serial = serial_;
    variable->index = written_.size();
    written_.push_back(variable);
  }
  return variable->index;
}

bool Capture::anyone_wants(const Variable& variable, bool names_are_known) const {
  return std::ranges::any_of(publisher_.audience(), [&](const arena::Peer& peer) {
    if (!peer.patterns) return true;
    const std::set<std::string>& patterns = *peer.patterns;
    if (!names_are_known) return !patterns.empty();
    // Exact paths sort after the other patterns.
    const auto exact = patterns.lower_bound(std::string(1, manifest::kExactPath));
    return std::ranges::any_of(variable.paths, [&](const std::string& path) {
      return patterns.contains(manifest::kExactPath + path) ||
             std::any_of(patterns.begin(), exact, [&](const std::string& pattern) {
               return manifest::matches(pattern, path, variable.attribute.has_value(),
                                        variable.type->is_numeric());
             });
    });
  });
}

bool Capture::is_wanted(Variable& variable) {
  if (publisher_.audience().empty()) return false;
  // An object with no name may get one before the step ends.
  if (!variables_.update_paths(variable) || (variable.paths.empty() && !variable.attribute))
    return anyone_wants(variable, false);
  if (variable.wanted_serial != publisher_.audience_version()) {
    variable.wanted = anyone_wants(variable, true);
    variable.wanted_serial = publisher_.audience_version();
  }
  return variable.wanted;
}

Payload Capture::append(Encoding encoding, ByteSpan bytes) {
  const auto offset = publisher_.append(bytes);
  if (!offset) return {};
  bytes_pushed_ += bytes.size();
  return {encoding, *offset, bytes.size()};
}

Payload Capture::copy(const Variable& variable, const Written& written) {
  if (written.only_file_knows() || (stored_ && variable.storage.lossy)) {
    if (stored_ || variable.type->has_opaque_references()) return {};
    fail(Fault::kUnsupported,
         "the write sets only some members of a compound, and with VOL_STREAM_STORE=none the others are not "
         "kept");
  }
  if (written.needs_flattening()) return append(Encoding::kValues, written.flattened());
  const auto room = publisher_.extend(written.size());
  if (!room) return {};
  written.copy_to(room->data);
  bytes_pushed_ += written.size();
  return {Encoding::kValues, room->offset, written.size()};
}

EarlyCopy Capture::copy_early(Variable& variable, const Transfer& transfer) try {
  // Looking at a write twice would slow small ones, so its size is taken to be the last one's.
  if (variable.last_write_bytes < EarlyCopy::kMinBytes) return {};
  publisher_.begin_step();
  if (!is_wanted(variable)) return {};
  const h5::Quiet quiet;
  const Written written(variable, transfer, regions_, true);
  const std::byte* values = written.size() >= EarlyCopy::kMinBytes ? written.as_is() : nullptr;
  const auto room = values != nullptr ? publisher_.extend(written.size()) : std::nullopt;
  if (!room) return {};
  return {{values, written.size()}, room->data, {Encoding::kValues, room->offset, written.size()}};
} catch (const std::exception&) {
  return {};  // what is wrong with the write is for HDF5 to say
}

void Capture::write(const VariablePointer& variable, const Transfer& transfer,
                    const std::optional<Payload>& copied) {
  const Written written(*variable, transfer, regions_, !stored_);
  if (!written.region()) return;
  const std::size_t index = index_of(variable);
  const bool wanted = is_wanted(*variable);
  const bool tiny = stored_ && written.size() <= (variable->storage.layout == H5D_COMPACT ? kInlineHeaderBytes
                                                                                          : kInlineBytes);
  const std::byte* values = wanted || tiny ? written.as_is() : nullptr;
  Payload payload;
  if (copied) {
    payload = *copied;
    bytes_pushed_ += written.size();
  } else if (wanted) {
    payload =
        values != nullptr ? append(Encoding::kValues, {values, written.size()}) : copy(*variable, written);
  }
  variable->last_write_bytes = written.size();
  builder_.add_write(index, *written.region(), {values, tiny && values != nullptr ? written.size() : 0},
                     payload, author());
}

void Capture::write_chunk(const VariablePointer& variable, const hsize_t* offset, std::uint32_t filter_mask,
                          ByteSpan chunk) {
  const std::vector<h5::Index>& shape = variable->storage.chunk;
  const std::vector<h5::Index>& dims = variable->extent.dims;
  if (shape.empty()) fail(Fault::kArgument, "a chunk was written to a dataset that is not chunked");
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (!stored_ && (offset[axis] % shape[axis] != 0 || offset[axis] >= dims[axis])) {
      fail(Fault::kArgument, h5::describe({offset, shape.size()}), " is not the start of a chunk of shape ",
           h5::describe(shape), " within ", h5::describe(dims));
    }
  }
  const h5::Region region = regions_.box({offset, shape.size()}, shape);
  const bool is_plain =
      !variable->storage.filtered || (variable->storage.plain_edges && !region.is_within(dims));
  const bool is_whole = chunk.size() == region.elements() * variable->element_size;
  if (!stored_ && ((is_plain && !is_whole) || variable->type->has_pointers())) {
    fail(Fault::kArgument, "a chunk of ", chunk.size(), " bytes does not hold ", region.elements(),
         " values of ", variable->type->describe());
  }
  const std::size_t index = index_of(variable);
  Payload payload;
  if (is_wanted(*variable) && !variable->type->has_pointers()) {
    if (is_plain && is_whole) payload = append(Encoding::kValues, chunk);
    const bool decodable = !is_plain && !variable->codec.empty();
    if (const auto room = decodable ? publisher_.extend(sizeof filter_mask + chunk.size()) : std::nullopt) {
      save(room->data, filter_mask);
      copy_bytes(room->data + sizeof filter_mask, chunk);
      bytes_pushed_ += chunk.size();
      payload = {Encoding::kChunk, room->offset, sizeof filter_mask + chunk.size()};
      has_chunks_ = true;
    }
  }
  builder_.add_write(index, region, {}, payload, author());
}

// Its name is not final until the step ends: h5py, for one, writes under a temporary name.
void Capture::write_attribute(const VariablePointer& variable, const Under& handle) {
  const h5::Type& type = *variable->type;
  const std::size_t count = variable->extent.elements();
  // Every rank writes the same.
  if (count == 0 || rank_ > 0) return;
  index_of(variable);
  variable->value.clear();
  const bool may_be_inlined = stored_ && count * type.size() <= kInlineHeaderBytes;
  if (type.has_opaque_references() || (!may_be_inlined && !anyone_wants(*variable, false))) return;
  Bytes values(count * type.size());
  const Alone alone;
  h5::check(H5VLattr_read(handle.object, handle.connector, type.id(), values.data(), H5P_DATASET_XFER_DEFAULT,
                          nullptr),
            "cannot read an attribute back");
  variable->value = type.has_pointers() ? type.flatten_and_reclaim(values.data(), count) : std::move(values);
}

void Capture::add_attribute(Variable& variable) {
  const Payload payload =
      !variable.value.empty() && is_wanted(variable) ? append(Encoding::kValues, variable.value) : Payload{};
  const bool inlined = stored_ && variable.value.size() <= kInlineHeaderBytes;
  builder_.add_write(variable.index, regions_.whole(variable.extent.dims),
                     inlined ? ByteSpan(variable.value) : ByteSpan(), payload, author());
}

void Capture::write_unseen(const VariablePointer& variable) {
  if (variable->extent.elements() > 0 && rank_ == 0)
    builder_.add_write(index_of(variable), regions_.whole(variable->extent.dims), {}, {}, author());
}

void Capture::shrink(const Variable& variable) {
  reshaped_ = true;
  if (stored_ && variable.step_serial == serial_) shrunk_.insert(variable.index);
}

ByteSpan Capture::finish(std::uint64_t wall_time_ns, h5::Indices logical_ids) {
  publisher_.begin_step();
  const bool has_audience = !publisher_.audience().empty();
  if (!stored_ && !has_audience) return {};
  if (!shrunk_.empty()) {
    std::vector<std::size_t> ranks;
    ranks.reserve(written_.size());
    for (const VariablePointer& variable : written_) ranks.push_back(variable->extent.dims.size());
    builder_.drop_payloads(shrunk_, ranks);
  }
  builder_.begin(reshaped_, wall_time_ns, logical_ids, written_.size());
  for (const VariablePointer& variable : written_) {
    if (!variables_.update_paths(*variable))
      fail(Fault::kState, "the path of an object that was written could not be found");
    builder_.add_variable(variable->encoded_names, variable->extent.dims);
    if (variable->attribute) add_attribute(*variable);
  }
  builder_.manifest();
  if (has_audience) seal();
  return builder_.finished_manifest();
}

void Capture::seal() {
  types_.clear();
  encoded_types_.clear();
  type_indices_.clear();
  for (const VariablePointer& variable : written_) {
    // A step has few types, but a search among many must stay short. A type listed twice does no harm.
    const auto recent = types_.end() - std::min<std::ptrdiff_t>(std::ssize(types_), 16);
    const auto found = std::find(recent, types_.end(), variable->type.get());
    type_indices_.push_back(std::size_t(found - types_.begin()));
    if (found != types_.end()) continue;
    types_.push_back(variable->type.get());
    encoded_types_.push_back(variable->type->encoded());
  }
  builder_.add_types(encoded_types_);
  for (std::size_t index = 0; index < written_.size(); ++index) {
    builder_.add_format(type_indices_[index], has_chunks_ ? ByteSpan(written_[index]->codec) : ByteSpan());
  }
  publisher_.seal(builder_.descriptor());
}

void Capture::clear() {
  for (const VariablePointer& variable : written_) {
    if (variable->attribute) variable->value = {};
  }
  written_.clear();
  builder_.clear();
  shrunk_.clear();
  reshaped_ = has_chunks_ = false;
  ++serial_;
}

}  // namespace volstream::connector
