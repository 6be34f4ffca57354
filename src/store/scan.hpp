// Finding the parts of a buffer that need not be stored: runs of zeros, and bytes that did not change.
#pragma once

#include "base/codec.hpp"
#include "base/ranges.hpp"

namespace volstream::store {

inline constexpr std::size_t kWord = sizeof(std::uint64_t);
inline constexpr std::size_t kMinWholeBlockBytes = 128;
inline constexpr std::size_t kMinZeroRunBytes = 4096;

inline bool is_zero(ByteSpan bytes) {
  return bytes.empty() ||
         (bytes[0] == std::byte{0} && std::memcmp(bytes.data(), bytes.data() + 1, bytes.size() - 1) == 0);
}

// Walks `bytes` in order: `zeros(range)` for each run of zeros that is at least 4 KiB long, and `data(range)`
// between them. Ordinary data costs one probe for every 2 KiB.
template <class Data, class Zeros>
void split_at_zeros(ByteSpan bytes, Data data, Zeros zeros) {
  constexpr std::size_t kProbe = kMinZeroRunBytes / 2;  // any such run holds a whole probe
  const auto zero_at = [&](std::size_t at, std::size_t size) {
    return at + size <= bytes.size() && is_zero(bytes.subspan(at, size));
  };
  std::size_t done = 0;
  for (std::size_t at = 0; at + kProbe <= bytes.size(); at += kProbe) {
    if (load<std::uint64_t>(&bytes[at]) != 0 || !zero_at(at, kProbe)) continue;
    Range run = Range::at(at, kProbe);
    for (const std::size_t stride : {kProbe, std::size_t{64}, kWord}) {
      while (zero_at(run.end, stride)) run.end += stride;
      while (run.begin >= done + stride && zero_at(run.begin - stride, stride)) run.begin -= stride;
    }
    at = run.end - kProbe;
    if (run.size() < kMinZeroRunBytes) continue;
    if (done < run.begin) data(Range{done, run.begin});
    zeros(run);
    done = run.end;
  }
  if (done < bytes.size()) data(Range{done, bytes.size()});
}

// A short change is usually a few integers of a structure, of which only the low bytes differ. Both ends of
// `part` differ.
template <class Changed>
void for_each_changed_field(ByteSpan before, ByteSpan after, Range part, Changed changed) {
  constexpr std::size_t kShort = 96;
  constexpr std::size_t kWorthSkipping = 6;
  if (part.size() <= kShort) {
    for (std::size_t at = part.begin, last = part.begin; at < part.end; ++at) {
      if (before[at] == after[at]) continue;
      if (at - last > kWorthSkipping) changed(Range{std::exchange(part.begin, at), last + 1});
      last = at;
    }
  }
  changed(part);
}

// Calls `changed(range)` in order for the parts where two buffers of one size differ. Parts that are close,
// for a buffer of that size, are joined, which keeps their number small.
template <class Changed>
void for_each_difference(ByteSpan before, ByteSpan after, Changed changed) {
  const std::size_t size = after.size();
  const std::size_t gap = std::clamp<std::size_t>(size / 32, kWord, 1024);
  const auto same = [&](std::size_t at, std::size_t length) {
    length = std::min(length, size - at);
    if (length >= kWord && load<std::uint64_t>(&before[at]) != load<std::uint64_t>(&after[at])) return false;
    return std::memcmp(&before[at], &after[at], length) == 0;
  };
  for (std::size_t at = 0; at < size;) {
    while (at < size && same(at, 8 * gap)) at += 8 * gap;
    while (at < size && same(at, gap)) at += gap;
    if (at >= size) return;
    Range part{at, at + gap};
    while (part.end < size && !same(part.end, gap)) part.end += gap;
    at = part.end;
    part.end = std::min<std::uint64_t>(part.end, size);
    // A few bytes saved at the ends of a block that is rewritten would have to be read from somewhere else.
    if (size >= kMinWholeBlockBytes && part.size() == size) return changed(part);
    while (before[part.begin] == after[part.begin]) ++part.begin;
    while (before[part.end - 1] == after[part.end - 1]) --part.end;
    for_each_changed_field(before, after, part, changed);
  }
}

}  // namespace volstream::store
