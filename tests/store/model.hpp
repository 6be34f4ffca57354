// A plain in-memory model of the store, and seeded random changes to apply to both.
#pragma once

#include <gtest/gtest.h>

#include <random>

#include "store/snapshot.hpp"
#include "store/writer.hpp"
#include "support/toy_mark.hpp"

namespace volstream::testing {

inline const std::string kPath = "/run.h5";  // NOLINT(*-throwing-static-*): too short to allocate

// How many seeds a test takes. STORE_TEST_SEEDS asks for more.
inline std::uint64_t seeds_or(std::uint64_t usual) {
  const char* asked = std::getenv("STORE_TEST_SEEDS");  // NOLINT(concurrency-mt-unsafe)
  return asked != nullptr ? std::stoull(asked) : usual;
}

// Small limits, so that a short run has many segments and forgets holes.
inline store::Options small_options(store::FileSystem& files) {
  store::Options options = toy_options();
  options.files = &files;
  options.checkpoint_interval.reset();
  options.segment_log_bytes = 40'000;
  options.segment_data_bytes = 400'000;
  options.max_holes = 8;
  options.prepared_bytes = options.padded_bytes = 4096;
  // The id salts every checksum and the mark, and so decides what a torn write leaves.
  options.new_id = [ids = std::make_shared<std::mt19937_64>()] { return (*ids)(); };
  options.now_ns = [] { return std::uint64_t{1} << 60U; };
  return options;
}

template <class Readable>
Bytes read_all(Readable& from, std::uint64_t size) {
  Bytes bytes(size, std::byte{0xEE});
  from.read(0, bytes);
  return bytes;
}

inline Bytes read_all(store::Snapshot& snapshot) { return read_all(snapshot, snapshot.state().size); }

inline std::unique_ptr<store::Snapshot> open_snapshot(const store::Options& options,
                                                      const std::string& path = kPath) {
  return store::Snapshot::open(path, options, store::Snapshot::Identity::kThorough);
}

inline ::testing::AssertionResult same_bytes(const Bytes& actual, const Bytes& expected) {
  if (actual == expected) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure()
         << "sizes " << actual.size() << " and " << expected.size() << ", first difference at byte "
         << std::ranges::mismatch(actual, expected).in1 - actual.begin();
}

inline std::string manifest_of(std::size_t step) { return concat("step ", step); }

class Model {
 public:
  explicit Model(std::uint64_t seed, std::size_t largest_write = 150'000)
      : random_(seed), largest_write_(largest_write) {}

  std::uint64_t below(std::uint64_t bound) { return random_() % bound; }

  // One write or truncation, shaped like those that HDF5 makes.
  void change(auto& writer) {
    if (current.empty()) write(writer, 0, noise(ToyMark::kHeaderBytes + below(100)));
    const std::size_t size =
        1 + below(std::array<std::size_t, 5>{8, 300, 3000, 12'000, largest_write_}.at(below(5)));
    const std::uint64_t inside = below(8) == 0 ? 0 : below(current.size());
    switch (below(current.size() > 4 * largest_write_ ? 5 : 8)) {
      case 0:
        resize(writer, std::max(ToyMark::kHeaderBytes, current.size() - std::min(current.size(), 2 * size)));
        break;
      case 1:
        write(writer, inside, noise(size));
        break;
      case 2:
        write(writer, inside, Bytes(size));
        break;
      case 3:
        last_block_ = Range::at(inside, size) & Range{0, current.size()};
        [[fallthrough]];
      case 4:
        rewrite_last_block(writer);
        break;
      case 5:
        resize(writer, current.size() + size);
        break;
      case 6:
        write(writer, current.size() + (below(3) == 0 ? below(6000) : 0), noise(size));
        break;
      default: {
        Bytes chunk = noise(1 + below(size));
        chunk.resize(size);
        write(writer, current.size(), chunk);
      }
    }
  }

  void append(auto& writer, std::size_t size) { write(writer, current.size(), noise(size)); }

  // If the writer throws, `attempt` holds what it was asked to commit.
  void commit(auto& writer, bool as_step) {
    attempt = current;
    if (as_step) {
      writer.commit_step(bytes_of(manifest_of(steps.size())));
      steps.push_back(current);
    } else {
      writer.commit();
    }
    commits.resize(writer.state().commits, current);
    attempt.reset();
  }

  void roll_back() {
    current = commits.empty() ? Bytes{} : commits.back();
    attempt.reset();
  }

  Bytes current;
  std::vector<Bytes> commits;
  std::vector<Bytes> steps;
  std::optional<Bytes> attempt;

 private:
  Bytes noise(std::size_t size) {
    Bytes bytes(size + 8);
    for (std::size_t at = 0; at < size; at += 8) save(&bytes[at], random_());
    bytes.resize(size);
    return bytes;
  }

  void rewrite_last_block(auto& writer) {
    const Range range = last_block_ & Range{0, current.size()};
    if (range.empty()) return;
    const ByteSpan before = slice(ByteSpan(current), 0, range);
    Bytes block(before.begin(), before.end());
    for (std::uint64_t left = below(4); left > 0; --left) block[below(block.size())] = std::byte(random_());
    write(writer, range.begin, block);
  }

  void write(auto& writer, std::uint64_t address, const Bytes& bytes) {
    writer.write(address, bytes);
    current.resize(std::max<std::size_t>(current.size(), address + bytes.size()));
    copy_bytes(&current[address], bytes);
  }

  void resize(auto& writer, std::uint64_t size) {
    writer.resize(size);
    current.resize(size);
  }

  std::mt19937_64 random_;
  std::size_t largest_write_;
  Range last_block_;
};

// Every step that the history offers, from the newest back and then forward, against the model's.
inline void expect_history(store::Snapshot& snapshot, const Model& model, std::size_t steps) {
  const auto check = [&](std::size_t step) {
    ASSERT_EQ(text_of(snapshot.seek_step(step)), manifest_of(step));
    ASSERT_TRUE(same_bytes(read_all(snapshot), model.steps.at(step))) << "step " << step;
  };
  const std::size_t first = snapshot.first_step();
  for (std::size_t step = steps; step-- > first;) ASSERT_NO_FATAL_FAILURE(check(step));
  for (std::size_t step = first; step < steps; ++step) ASSERT_NO_FATAL_FAILURE(check(step));
}

}  // namespace volstream::testing
