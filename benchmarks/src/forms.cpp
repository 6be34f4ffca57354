#include "forms.hpp"

#include <zlib-ng.h>

#include <algorithm>
#include <charconv>
#include <cstring>
#include <format>
#include <stdexcept>

namespace bench {
namespace {

template <class T>
std::vector<std::byte> copy_of(const std::vector<T>& values) {
  const ByteSpan bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

std::vector<std::byte> deflated(std::span<const float> values) {
  std::size_t size = zng_compressBound(values.size_bytes());
  std::vector<std::byte> bytes(size);
  if (zng_compress2(reinterpret_cast<std::uint8_t*>(bytes.data()), &size,
                    reinterpret_cast<const std::uint8_t*>(values.data()), values.size_bytes(), 2) != Z_OK)
    throw std::runtime_error("cannot compress a frame");
  bytes.resize(size);
  return bytes;
}

float number_in(std::string_view text) {
  int number = 0;
  std::from_chars(text.data(), text.data() + text.size(), number);
  return static_cast<float>(number);
}

}  // namespace

Held::Held(const Workload& workload) : workload_(workload) {
  std::size_t packed_bytes = needs_unpacking(workload) ? 0 : workload.variable_bytes;
  if (workload.is_made_ahead()) {
    Source source(workload);
    for (std::size_t turn = 0; turn < steps_.size(); ++turn) {
      const std::span<const float> values = source.make(turn);
      if (workload.form == Form::kPrecompressed) {
        steps_[turn] = deflated(values);
        packed_bytes = std::max(packed_bytes, steps_[turn].size());
      } else if (workload.form == Form::kConverted) {
        steps_[turn] = copy_of(std::vector<double>(values.begin(), values.end()));
      } else if (workload.form == Form::kStrided) {
        std::vector<float> spread(2 * values.size());
        for (std::size_t i = 0; i < values.size(); ++i) spread[2 * i] = values[i];
        steps_[turn] = copy_of(spread);
      } else {
        std::size_t size = 0;
        for (const float value : values) {
          strings_[turn].push_back(std::format("{} counts at {} V", static_cast<int>(value), value));
          size += strings_[turn].back().size() + 1;
        }
        std::vector<const char*> pointers(values.size());
        std::ranges::transform(strings_[turn], pointers.begin(), &std::string::c_str);
        steps_[turn] = copy_of(pointers);
        packed_bytes = std::max(packed_bytes, size);
      }
    }
  }
  packed_.resize((packed_bytes + sizeof(float) - 1) / sizeof(float));
}

ByteSpan Held::next(std::span<const float> step) {
  return workload_.is_made_ahead() ? steps_[step_++ % 2] : std::as_bytes(step);
}

std::span<const float> Held::next_packed(std::span<const float> step) {
  if (!workload_.is_made_ahead()) return step;
  const std::size_t turn = step_ % 2;
  const ByteSpan held = next(step);
  if (workload_.form == Form::kPrecompressed) {
    std::memcpy(packed_.data(), held.data(), held.size());
  } else if (workload_.form == Form::kConverted) {
    const auto* values = reinterpret_cast<const double*>(held.data());
    for (std::size_t i = 0; i < packed_.size(); ++i) packed_[i] = static_cast<float>(values[i]);
  } else if (workload_.form == Form::kStrided) {
    const auto* values = reinterpret_cast<const float*>(held.data());
    for (std::size_t i = 0; i < packed_.size(); ++i) packed_[i] = values[2 * i];
  } else {
    char* at = reinterpret_cast<char*>(packed_.data());
    for (const std::string& text : strings_[turn]) at = std::copy_n(text.c_str(), text.size() + 1, at);
  }
  return packed_;
}

bool needs_unpacking(const Workload& workload) {
  return workload.form == Form::kPrecompressed || workload.form == Form::kStrings;
}

void unpack(const Workload& workload, std::span<const float> packed, std::span<float> values) {
  if (workload.form == Form::kPrecompressed) {
    std::size_t size = values.size_bytes();
    if (zng_uncompress(reinterpret_cast<std::uint8_t*>(values.data()), &size,
                       reinterpret_cast<const std::uint8_t*>(packed.data()), packed.size_bytes()) != Z_OK)
      throw std::runtime_error("cannot decompress a frame");
    return;
  }
  const char* at = reinterpret_cast<const char*>(packed.data());
  for (float& value : values) {
    const std::string_view text(at);
    value = number_in(text);
    at += text.size() + 1;
  }
}

void parse_strings(const char* const* strings, std::span<float> values) {
  for (float& value : values) value = number_in(*strings++);
}

}  // namespace bench
