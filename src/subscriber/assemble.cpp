#include "subscriber/assemble.hpp"

namespace volstream::subscriber {
namespace {

using Fill = BufferPool::Fill;

// An array of which less than this share arrived is left untouched elsewhere.
constexpr Index kSparseShare = 8;

// Copies a piece's elements of `size` bytes into the array of `frame`. With no `from`, it writes zeros.
void paint(std::byte* to, const Region& frame, const Region& piece, const std::byte* from, std::size_t size) {
  if (piece.is_regular()) {
    return copy_strided(to, Placement::of(piece, frame), from, Placement::dense(piece), piece.count(), size);
  }
  piece.for_each_run([&](Indices coordinates, Index length) {
    Index index = 0;
    for (std::size_t axis = 0; axis < frame.rank; ++axis) {
      index = index * frame.count()[axis] + (coordinates[axis] - frame.start()[axis]) / frame.stride(axis);
    }
    if (from == nullptr) return zero_bytes({to + index * size, length * size});
    std::memcpy(to + index * size, from, length * size);
    from += length * size;
  });
}

template <class Visit>
void for_each_piece(const Step& step, const Item& item, Visit visit) {
  for (std::size_t index = item.first_piece; index != kNoPiece; index = step.pieces[index].next)
    visit(step.pieces[index]);
}

// The elements that the array stands for.
Region frame_of(Step& step, const Item& item) {
  const Subscription& subscription = item.channel->subscription;
  Region frame = subscription.selection.resolve(item.dims, step.memory.small());
  if (!subscription.tail || frame.rank == 0) return frame;
  Range rows{item.dims[0], 0};
  for_each_piece(step, item, [&](const Piece& piece) {
    const Range bounds = piece.region.bounds(0);
    rows = {std::min(rows.begin, bounds.begin), std::max(rows.end, bounds.end)};
  });
  const auto numbers = manifest::allocate<Index>(step.memory.small(), frame.numbers.size());
  std::ranges::copy(frame.numbers, numbers.begin());
  numbers[0] = rows.begin;
  numbers[frame.rank] = (rows.size() - 1) / frame.stride(0) + 1;
  frame.numbers = numbers;
  return frame;
}

}  // namespace

Array assemble(Step& step, const Item& item) {
  const Region frame = frame_of(step, item);
  const auto shape = manifest::allocate<Index>(step.memory.small(), frame.rank);
  std::size_t rank = 0;
  for (std::size_t axis = 0; axis < frame.rank; ++axis) {
    if (!item.channel->subscription.selection.drops_axis(axis, frame.rank))
      shape[rank++] = frame.count()[axis];
  }
  Array array{.shape = shape.first(rank), .first_row = frame.rank == 0 ? 0 : frame.start()[0]};

  Index total = 1;
  const std::size_t size = item.channel->delivered->size();
  for (const Index count : frame.count()) {
    if (__builtin_mul_overflow(total, count, &total) || total > (Index{1} << 46U) / size) {
      fail(Fault::kUnsupported, "an array for all of '", item.channel->path, "', whose shape is ",
           h5::describe(item.dims),
           ", would not fit the address space; select a part, or subscribe with tail=True");
    }
  }
  const auto mask_or_null = [&](const std::byte* mask) {
    return mask != nullptr && std::memchr(mask, 1, total) != nullptr ? mask : nullptr;
  };
  const Piece& last = step.pieces[item.last_piece];
  if (last.region.is_regular() && last.region.elements() == total) {
    array.data = last.data;
    array.mask = mask_or_null(last.mismatches);
    return array;
  }

  Index arrived = 0;
  for_each_piece(step, item, [&](const Piece& piece) { arrived += piece.region.elements(); });
  const bool sparse = arrived < total / kSparseShare;
  const MutableSpan mask = step.memory.bytes(total, sparse ? Fill::kOnes : Fill::kAny);
  if (!sparse) std::ranges::fill(mask, std::byte{1});
  for_each_piece(step, item,
                 [&](const Piece& piece) { paint(mask.data(), frame, piece.region, piece.mismatches, 1); });
  array.mask = sparse ? mask.data() : mask_or_null(mask.data());
  const MutableSpan data = step.memory.bytes(total * size, sparse ? Fill::kZeros : Fill::kAny);
  if (!sparse && array.mask != nullptr) zero_bytes(data);
  for_each_piece(step, item,
                 [&](const Piece& piece) { paint(data.data(), frame, piece.region, piece.data, size); });
  array.data = data.data();
  return array;
}

}  // namespace volstream::subscriber
