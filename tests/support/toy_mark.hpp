// A file format for tests of the store: the header is the first 32 bytes, and the mark takes 16 of them.
#pragma once

#include "store/options.hpp"

namespace volstream::testing {

class ToyMark final : public store::Mark {
 public:
  static constexpr std::size_t kHeaderBytes = 32;

  [[nodiscard]] std::optional<Range> locate(const store::ReadFunction& /*read*/,
                                            std::uint64_t size) const override {
    return size >= kHeaderBytes ? std::optional(Range{0, kHeaderBytes}) : std::nullopt;
  }

  void apply(MutableSpan header, std::uint64_t token) const override {
    save(&header[8], kMarked);
    save(&header[16], token);
  }

  [[nodiscard]] bool is_applied(ByteSpan header) const override {
    return load<std::uint64_t>(&header[8]) == kMarked;
  }

 private:
  static constexpr std::uint64_t kMarked = 0x4445'4b52'414d'2121;
};

inline store::Options toy_options() {
  static const ToyMark mark;
  store::Options options;
  options.mark = &mark;
  return options;
}

}  // namespace volstream::testing
