#include "terminal.hpp"

#include <unistd.h>

#include <array>
#include <iomanip>
#include <iostream>

#include "base/error.hpp"

namespace volstream::cli {

std::string printable(std::string_view text) {
  std::string result;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const auto byte = static_cast<unsigned char>(text[at]);
    // UTF-8 has control characters too, from U+0080 to U+009F.
    const bool starts_c1 =
        byte == 0xC2 && at + 1 < text.size() && static_cast<unsigned char>(text[at + 1]) < 0xA0;
    const unsigned code = starts_c1 ? static_cast<unsigned char>(text[++at]) : byte;
    if (starts_c1 || byte < 0x20 || byte == 0x7F) {
      result += concat("\\x", std::hex, std::setw(2), std::setfill('0'), code);
    } else {
      result += text[at];
    }
  }
  return result;
}

std::string describe_bytes(std::uint64_t bytes) {
  if (bytes < 1024) return count_of(bytes, "byte");
  constexpr std::array kUnits{"KiB", "MiB", "GiB", "TiB"};
  double value = double(bytes) / 1024;
  std::size_t unit = 0;
  for (; value >= 1024 && unit + 1 < kUnits.size(); ++unit) value /= 1024;
  return concat(std::fixed, std::setprecision(1), value, " ", kUnits.at(unit));
}

std::string count_of(std::uint64_t count, const char* noun) {
  return concat(count, " ", noun, count == 1 ? "" : "s");
}

ProgressBar::ProgressBar(std::string label)
    : label_(std::move(label)), enabled_(::isatty(STDERR_FILENO) != 0) {}

ProgressBar::~ProgressBar() {
  if (drawn_) std::cerr << "\r\033[K" << std::flush;
}

void ProgressBar::show(double fraction) {
  if (!enabled_ || !next_.passed()) return;
  constexpr std::size_t kWidth = 40;
  fraction = std::clamp(fraction, 0.0, 1.0);
  std::string bar(std::size_t(fraction * kWidth), '#');
  bar.resize(kWidth, '.');
  std::cerr << '\r' << label_ << " [" << bar << "] " << int(100 * fraction) << "%" << std::flush;
  drawn_ = true;
  next_ = Deadline::after_ms(100);
}

}  // namespace volstream::cli
