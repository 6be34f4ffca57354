#include "subscriber/values.hpp"

#include <cmath>
#include <utility>

#ifdef __SSE2__
#include <emmintrin.h>
#endif

// The loops below are compiled once more for wider vectors, and the loader picks.
#if defined(__x86_64__) && !defined(__clang__)
#define VOL_STREAM_VECTORIZED [[gnu::target_clones("arch=x86-64-v4", "avx2", "default"), gnu::flatten]]
#else
#define VOL_STREAM_VECTORIZED
#endif

namespace volstream::subscriber {
namespace {

using h5::Number;
using Op = Predicate::Op;

template <class To, class From>
To saturate(From value) {
  using Limits = std::numeric_limits<To>;
  if constexpr (std::is_floating_point_v<To>) {
    return static_cast<To>(value);
  } else if constexpr (std::is_floating_point_v<From>) {
    // The largest integer may round up, so it is the first value out of range that is compared.
    constexpr From kBeyond = From(2) * From((Limits::max() >> 1U) + 1);
    const From low =
        value > From(Limits::min()) ? value : (std::isnan(value) ? From(0) : From(Limits::min()));
    return low >= kBeyond ? Limits::max() : static_cast<To>(low);
  } else {
    constexpr From kLow = std::cmp_less(Limits::min(), std::numeric_limits<From>::min())
                              ? std::numeric_limits<From>::min()
                              : From(Limits::min());
    constexpr From kHigh = std::cmp_greater(Limits::max(), std::numeric_limits<From>::max())
                               ? std::numeric_limits<From>::max()
                               : From(Limits::max());
    return static_cast<To>(std::clamp(value, kLow, kHigh));
  }
}

VOL_STREAM_VECTORIZED void convert_numbers(const std::byte* in, Number from, std::byte* out, Number to,
                                           std::size_t count) {
  h5::with_number(from, [=]<class From>(From) {
    h5::with_number(to, [=]<class To>(To) {
      const std::byte* __restrict source = in;
      std::byte* __restrict target = out;
      const std::size_t length = count;
      for (std::size_t index = 0; index < length; ++index) {
        save(target + index * sizeof(To), saturate<To>(load<From>(source + index * sizeof(From))));
      }
    });
  });
}

VOL_STREAM_VECTORIZED std::size_t count_too_large(const std::byte* doubles, std::size_t count) {
  std::size_t found = 0;
  for (std::size_t index = 0; index < count; ++index) {
    const double size = std::abs(load<double>(doubles + index * sizeof(double)));
    found += size > std::numeric_limits<float>::max() && !std::isinf(size) ? 1 : 0;
  }
  return found;
}

// The values of T from `low` to `high`; none if low > high.
template <class T>
struct Interval {
  T low = 1;
  T high = 0;
};

// Every comparison is membership of an interval, or for "not equal" the opposite.
template <class T>
Interval<T> matching_values(Predicate predicate) {
  using Limits = std::numeric_limits<T>;
  constexpr T kLowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  constexpr T kHighest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  const long double value = predicate.value;
  if (std::isnan(value)) return {};
  const auto neighbour = [](T from, T toward) -> T {
    if constexpr (std::is_floating_point_v<T>) {
      return std::nextafter(from, toward);
    } else {
      return from < toward ? from + 1 : from - 1;
    }
  };
  const bool strict = predicate.op == Op::kLess || predicate.op == Op::kGreater;
  const auto too_low = [&](T element) { return strict ? element <= value : element < value; };
  const auto too_high = [&](T element) { return strict ? element >= value : element > value; };
  // The nearest element is at most one step from the bound.
  const T nearest = static_cast<T>(std::clamp<long double>(value, kLowest, kHighest));
  Interval<T> interval{kLowest, kHighest};
  if (predicate.op != Op::kLess && predicate.op != Op::kLessOrEqual) {
    if (too_low(kHighest)) return {};
    interval.low = too_low(nearest) ? neighbour(nearest, kHighest) : nearest;
  }
  if (predicate.op != Op::kGreater && predicate.op != Op::kGreaterOrEqual) {
    if (too_high(kLowest)) return {};
    interval.high = too_high(nearest) ? neighbour(nearest, kLowest) : nearest;
  }
  return interval;
}

// Has `make(first, block)` fill most of an output that is too large for the cache, and returns how much. Such
// a loop waits for memory. So it reads four streams at once, and its stores do not first load their lines.
template <class Make>
std::size_t fill_past_the_cache([[maybe_unused]] MutableSpan out, [[maybe_unused]] Make make) {
#ifdef __SSE2__
  constexpr std::size_t kMinBytes = 4 << 20;
  constexpr std::size_t kStreams = 4;
  alignas(__m128i) std::array<std::byte, 256> block{};
  if (out.size() < kMinBytes || reinterpret_cast<std::uintptr_t>(out.data()) % sizeof(__m128i) != 0) return 0;
  const std::size_t length = out.size() / kStreams / block.size() * block.size();
  for (std::size_t offset = 0; offset < length; offset += block.size()) {
    for (std::size_t first = offset; first < kStreams * length; first += length) {
      make(first, block);
      for (std::size_t at = 0; at < block.size(); at += sizeof(__m128i))
        _mm_stream_si128(reinterpret_cast<__m128i*>(&out[first + at]), load<__m128i>(&block[at]));
    }
  }
  _mm_sfence();
  return kStreams * length;
#else
  return 0;
#endif
}

VOL_STREAM_VECTORIZED void find_mismatches(const std::byte* in, Number number, Predicate predicate,
                                           MutableSpan out) {
  h5::with_number(number, [=]<class T>(T) {
    const auto [low, high] = matching_values<T>(predicate);
    const std::uint8_t flip = predicate.op == Op::kNotEqual ? 0 : 1;
    const auto compare = [=, low = low, high = high](std::size_t first, MutableSpan to) {
      const std::byte* __restrict source = in + first * sizeof(T);
      std::byte* __restrict target = to.data();
      const std::size_t count = to.size();
      for (std::size_t index = 0; index < count; ++index) {
        const T value = load<T>(source + index * sizeof(T));
        target[index] = std::byte((std::uint8_t(value >= low) & std::uint8_t(value <= high)) ^ flip);
      }
    };
    const std::size_t done = fill_past_the_cache(out, compare);
    compare(done, out.subspan(done));
  });
}

bool has_conversion(hid_t from, hid_t to) {
  const h5::Quiet quiet;
  return H5Tcompiler_conv(from, to) >= 0;
}

}  // namespace

bool round_to_floats(const std::byte* doubles, std::size_t count, std::byte* out) {
  constexpr std::size_t kInCache = 2048;
  for (std::size_t done = 0; done < count; done += kInCache) {
    const std::byte* from = doubles + done * sizeof(double);
    const std::size_t length = std::min(kInCache, count - done);
    if (count_too_large(from, length) > 0) return false;
    convert_numbers(from, Number::kF64, out + done * sizeof(float), Number::kF32, length);
  }
  return true;
}

void check_conversion(const std::string& path, const h5::Type& from, const h5::Type& to) {
  if (std::ranges::equal(from.encoded(), to.encoded())) return;
  // HDF5 would leave a member that the source lacks as it found it.
  const auto has_every_member = [&] {
    const h5::Quiet quiet;
    for (int member = H5Tget_nmembers(to.id()); member-- > 0;) {
      if (H5Tget_member_index(from.id(), h5::member_name(to.id(), unsigned(member)).c_str()) < 0)
        return false;
    }
    return true;
  };
  const bool compounds = from.type_class() == H5T_COMPOUND && to.type_class() == H5T_COMPOUND;
  if (from.has_pointers() || to.has_pointers() || !has_conversion(from.id(), to.id()) ||
      (compounds && !has_every_member())) {
    fail(Fault::kArgument, "'", path, "' is ", from.describe(), ", which cannot be converted to ",
         to.describe());
  }
}

const std::byte* convert(const std::byte* values, std::size_t count, const h5::Type& from, const h5::Type& to,
                         StepMemory& memory) {
  if (&from == &to) return values;
  if (const auto source = from.number(), target = to.number(); source && target) {
    if (source == target) return values;
    std::byte* out = memory.bytes(count * to.size()).data();
    convert_numbers(values, *source, out, *target, count);
    return out;
  }
  const MutableSpan out = memory.bytes(count * std::max(from.size(), to.size()));
  copy_bytes(out.data(), {values, count * from.size()});
  Bytes background(to.is_numeric() && to.type_class() != H5T_COMPOUND ? 0 : count * to.size());
  h5::check(H5Tconvert(from.id(), to.id(), count, out.data(), background.data(), H5P_DEFAULT),
            "cannot convert values");
  return out.data();
}

Predicate Predicate::of(Op op, hid_t type, const void* value) {
  const H5T_class_t type_class = h5::check(H5Tget_class(type), "the predicate's type is not a datatype");
  if (value == nullptr || (type_class != H5T_INTEGER && type_class != H5T_FLOAT && type_class != H5T_ENUM)) {
    fail(Fault::kArgument, "a predicate needs a value of an integer, enum or floating-point type");
  }
  Bytes buffer(std::max(H5Tget_size(type), sizeof(long double)));
  std::memcpy(buffer.data(), value, H5Tget_size(type));
  h5::check(H5Tconvert(type, H5T_NATIVE_LDOUBLE, 1, buffer.data(), nullptr, H5P_DEFAULT),
            "cannot convert the predicate's value");
  return {op, load<long double>(buffer.data())};
}

std::unique_ptr<Matcher> Matcher::create(Predicate predicate, h5::TypePointer type) {
  if (type->type_class() == H5T_ENUM)
    type = std::make_shared<h5::Type>(h5::Id(H5Tget_super(type->id()), "cannot inspect an enum"));
  if (type->number()) return std::make_unique<Matcher>(predicate, type, type);
  // Any other number is first widened without loss.
  Number wide = Number::kF64;
  if (type->size() > sizeof(double)) return nullptr;
  if (type->type_class() == H5T_INTEGER) {
    wide = H5Tget_sign(type->id()) == H5T_SGN_NONE ? Number::kU64 : Number::kI64;
  } else if (type->type_class() == H5T_BITFIELD) {
    const h5::Id same_bits(H5Tcopy(H5T_NATIVE_UINT64), "cannot copy a datatype");
    h5::check(H5Tset_size(same_bits, type->size()), "cannot copy a datatype");
    h5::check(H5Tset_order(same_bits, H5Tget_order(type->id())), "cannot copy a datatype");
    return create(predicate, std::make_shared<h5::Type>(same_bits));
  } else if (type->type_class() != H5T_FLOAT) {
    return nullptr;
  }
  return std::make_unique<Matcher>(predicate, type, std::make_shared<h5::Type>(h5::native_type(wide)));
}

Matcher::Matcher(Predicate predicate, h5::TypePointer stored, h5::TypePointer compared)
    : predicate_(predicate), stored_(std::move(stored)), compared_(std::move(compared)) {}

MutableSpan Matcher::mismatches(const std::byte* values, std::size_t count, StepMemory& memory) const {
  const MutableSpan out = memory.bytes(count);
  find_mismatches(convert(values, count, *stored_, *compared_, memory), compared_->number().value(),
                  predicate_, out);
  return out;
}

}  // namespace volstream::subscriber
