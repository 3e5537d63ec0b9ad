// Cases for 16-bit floats, floating-point atomics, maths, and the types that a kernel can hold.
#include <perch/half.hpp>
#include <perch/math.hpp>

#include "support.hpp"

namespace conformance::numbers {

// Like the vendors' pairs of 16-bit floats, this has a copy constructor that only copies.
struct Pair {
  std::int16_t first, second;

  constexpr Pair(int one = 0, int two = 0)  // NOLINT(google-explicit-constructor)
      : first(static_cast<std::int16_t>(one)), second(static_cast<std::int16_t>(two)) {}
  constexpr Pair(const Pair& other) : first(other.first), second(other.second) {}  // NOLINT(*-equals-default)
  constexpr Pair& operator=(const Pair& other) = default;
};

// A kernel may be aligned as a CUtensorMap is.
struct AddPair {
  alignas(128) Pair added;
  Pair* pairs;

  PERCH_DEVICE void operator()(std::uint64_t i) const {
    pairs[i] = {pairs[i].first + added.first, pairs[i].second + added.second};
  }
};

}  // namespace conformance::numbers

template <>
inline constexpr bool perch::is_bitwise_copyable<conformance::numbers::Pair> = true;
template <>
inline constexpr bool perch::is_bitwise_copyable<conformance::numbers::AddPair> = true;

namespace conformance::numbers {
namespace {

using perch::BFloat16;
using perch::Half;

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr float nan = std::numeric_limits<float>::quiet_NaN();

class Arithmetic : public testing::Test {
 protected:
  const perch::Device device;
  perch::Stream stream{device};
};

struct AddPairs {
  constexpr Pair operator()(const Pair& left, const Pair& right) const {
    return {left.first + right.first, left.second + right.second};
  }
};

Pair sum_of(perch::Stream& stream, std::span<const Pair> pairs) {
  return stream.parallel_reduce(pairs.size(), Pair(), AddPairs(),
                                [=] PERCH_DEVICE(std::uint64_t i) { return pairs[i]; });
}

CASE_F(Arithmetic, TheTraitAdmitsATypeThatIsNotTriviallyCopyable, "NUM-1") {
  static_assert(!std::is_trivially_copyable_v<Pair> && !perch::is_bitwise_copyable<std::vector<int>>);
  perch::DeviceBuffer<Pair> pairs(device, 300);
  stream.fill(pairs, {1, 2});
  const perch::Graph graph(device,
                           [&](perch::Stream& on) { on.parallel_for(300, AddPair{{10, 20}, pairs.data()}); });
  stream.replay(graph);
  stream.parallel_for(1, AddPair{{5, 7}, pairs.data()});
  const Pair sum = sum_of(stream, pairs.span());
  EXPECT_EQ(sum.first, 3305);
  EXPECT_EQ(sum.second, 6607);
  EXPECT_EQ(download(pairs, stream).back().second, 22);
}

// Checks one positive number of a 16-bit type, its negative, and the rounding of what lies between it and the
// next. It returns how many of the checks fail.
template <class Narrow>
struct CountWrongRoundings {
  std::uint16_t infinite_bits;

  PERCH_HOST_DEVICE static bool has_bits(Narrow value, std::uint64_t bits) {
    return std::bit_cast<std::uint16_t>(value) == bits;
  }
  PERCH_HOST_DEVICE static double value_of(std::uint64_t bits) {
    return static_cast<float>(std::bit_cast<Narrow>(static_cast<std::uint16_t>(bits)));
  }

  PERCH_HOST_DEVICE int operator()(std::uint64_t bits) const {
    const double own = value_of(bits);
    const double gap = bits + 1 < infinite_bits ? value_of(bits + 1) - own : own - value_of(bits - 1);
    const double tie = own + gap / 2;
    const auto tie_bits = std::bit_cast<std::uint32_t>(static_cast<float>(tie));
    const std::array<bool, 9> checks{
        value_of(bits | 0x8000U) == -own, has_bits(Narrow(static_cast<float>(own)), bits),
        has_bits(Narrow(static_cast<float>(-own)), bits | 0x8000U),
        has_bits(Narrow(std::bit_cast<float>(tie_bits - 1)), bits),
        has_bits(Narrow(std::bit_cast<float>(tie_bits)), bits + bits % 2),
        has_bits(Narrow(std::bit_cast<float>(tie_bits + 1)), bits + 1),
        has_bits(Narrow(tie), bits + bits % 2),
        // Rounding these two to a float first would make them ties.
        has_bits(Narrow(tie - gap * 0x1p-30), bits), has_bits(Narrow(tie + gap * 0x1p-30), bits + 1)};
    int wrong = 0;
    for (const bool holds : checks) wrong += holds ? 0 : 1;
    return wrong;
  }
};

template <class Narrow>
void round_trip(perch::Stream& stream, std::span<float> values) {
  stream.parallel_for(values.size(), [=] PERCH_DEVICE(std::uint64_t i) { values[i] = Narrow(values[i]); });
  stream.synchronize();
}

template <class Narrow>
void expect_roundings(perch::Stream& stream, std::uint16_t infinite_bits, float tenth) {
  const CountWrongRoundings<Narrow> count{infinite_bits};
  EXPECT_EQ(stream.parallel_reduce(infinite_bits, 0, std::plus<>(), count), 0);
  for (std::uint16_t bits = 0; bits < infinite_bits; ++bits) ASSERT_EQ(count(bits), 0) << bits;

  perch::CoherentBuffer<float> values(perch::Device(), 5);
  std::ranges::copy(std::array{0.1F, -infinity, std::numeric_limits<float>::max(), 1e-44F, nan},
                    values.begin());
  round_trip<Narrow>(stream, values.span());
  EXPECT_EQ(std::vector(values.begin(), values.end() - 1), (std::vector{tenth, -infinity, infinity, 0.0F}));
  EXPECT_TRUE(std::isnan(values[4]));
}

CASE_F(Arithmetic, EverySixteenBitFloatConvertsAndRounds, "NUM-2") {
  static_assert(std::bit_cast<std::uint16_t>(Half(-2)) == 0xc000 &&
                Half(65'504) + Half(0x1p-24F) * 0x1p24F == 65'505);
  static_assert(std::bit_cast<std::uint16_t>(BFloat16(1.5)) == 0x3fc0 && Half() == 0 &&
                Half(1e300) == infinity);
  expect_roundings<Half>(stream, 0x7c00, 0.0999755859375F);
  expect_roundings<BFloat16>(stream, 0x7f80, 0.10009765625F);
}

template <class Narrow>
std::array<float, 7> limits_on_device(perch::Stream& stream) {
  using Limits = std::numeric_limits<Narrow>;
  perch::CoherentBuffer<std::array<float, 7>> found(perch::Device(), 1);
  stream.parallel_for(1, [out = found.data()] PERCH_DEVICE(std::uint64_t) {
    *out = {Limits::lowest(),      Limits::denorm_min(), Limits::min(),     Limits::epsilon(),
            Limits::round_error(), Limits::max(),        Limits::infinity()};
  });
  stream.synchronize();
  EXPECT_TRUE(std::isnan(float{Limits::quiet_NaN()}) && std::isnan(float{Limits::signaling_NaN()}));
  return found[0];
}

CASE_F(Arithmetic, SixteenBitFloatsHaveNumericLimits, "NUM-2") {
  EXPECT_EQ(limits_on_device<Half>(stream),
            (std::array{-65'504.0F, 0x1p-24F, 0x1p-14F, 0x1p-10F, 0.5F, 65'504.0F, infinity}));
  EXPECT_EQ(limits_on_device<BFloat16>(stream),
            (std::array{-0x1.fep127F, 0x1p-133F, 0x1p-126F, 0x1p-7F, 0.5F, 0x1.fep127F, infinity}));
}

// Words 0 to 3 start as NaNs. Word 4 counts the threads that find word 0 so.
template <class T>
void find_extremes(perch::Stream& stream, T* words, T not_a_number) {
  stream.parallel_for(1001, [=] PERCH_DEVICE(std::uint64_t i) {
    using Ref = perch::AtomicRef<T>;
    const T value = static_cast<T>(i * 37 % 1001) - T{300.5};
    const T zero = i % 3 == 1 ? -T{0} : T{0};
    if (std::isnan(Ref(words[0]).fetch_min(value))) Ref(words[4]).fetch_add(1);
    Ref(words[0]).fetch_min(not_a_number);
    Ref(words[1]).fetch_max(i % 5 == 3 ? not_a_number : -value, std::memory_order::acq_rel);
    Ref(words[2]).fetch_min(zero);
    Ref(words[3]).fetch_max(-zero);
  });
}

template <class T>
void expect_extremes(perch::Stream& stream) {
  perch::DeviceBuffer<T> words(perch::Device(), 5);
  const std::array<T, 5> start{nan, nan, nan, nan, 0};
  stream.copy(start, words);
  find_extremes<T>(stream, words.data(), nan);
  const std::vector<T> found = download(words, stream);
  EXPECT_EQ(found, (std::vector<T>{-300.5, 300.5, 0, 0, 1}));
  EXPECT_TRUE(std::signbit(found[2]) && !std::signbit(found[3]));
}

CASE_F(Arithmetic, AtomicsFindFloatingPointExtremes, "NUM-3") {
  expect_extremes<float>(stream);
  expect_extremes<double>(stream);
}

// These are the functions that docs/numbers.md lists. The first argument is between 0 and 1.
template <class T>
PERCH_HOST_DEVICE std::array<T, 48> functions_of(T x, T y) {
  return {std::sqrt(y),
          std::cbrt(y),
          std::hypot(x, y),
          std::pow(y, x),
          std::exp(x),
          std::exp2(x),
          std::expm1(x),
          std::log(y),
          std::log2(y),
          std::log10(y),
          std::log1p(x),
          std::sin(x),
          std::cos(x),
          std::tan(x),
          std::asin(x),
          std::acos(x),
          std::atan(x),
          std::atan2(x, y),
          std::sinh(x),
          std::cosh(x),
          std::tanh(x),
          std::asinh(x),
          std::acosh(y),
          std::atanh(x),
          std::erf(x),
          std::erfc(x),
          std::tgamma(y),
          std::floor(y),
          std::ceil(y),
          std::trunc(-y),
          std::round(y),
          std::rint(y),
          std::fmod(y, x),
          std::remainder(y, x),
          std::fma(x, y, x),
          std::abs(-x),
          std::fabs(-y),
          std::copysign(x, -y),
          std::fmin(x, y),
          std::fmax(x, y),
          std::ldexp(x, 3),
          std::nextafter(x, y),
          std::min(x, y),
          std::max(x, y),
          std::clamp(x * y, x, y),
          std::lerp(x, y, x),
          perch::rsqrt(y),
          T(std::isfinite(x) && !std::isnan(x) && !std::isinf(x) && std::signbit(-x))};
}

template <class T>
void expect_functions(perch::Stream& stream, T x, T y) {
  perch::DeviceBuffer<std::array<T, 48>> buffer(perch::Device(), 1);
  std::array<T, 48>* const out = buffer.data();
  stream.parallel_for(1, [=] PERCH_DEVICE(std::uint64_t) { *out = functions_of(x, y); });
  const std::array<T, 48> found = download(buffer, stream).at(0);
  const std::array<double, 48> expected = functions_of<double>(x, y);
  constexpr double tolerance = 16 * std::numeric_limits<T>::epsilon();
  for (std::size_t at = 0; at < found.size(); ++at)
    EXPECT_NEAR(found[at], expected[at], tolerance * std::abs(expected[at])) << "function " << at;
  EXPECT_NEAR(found[46], 0.4, tolerance);
}

void count_bits(perch::Stream& stream, std::span<const std::uint64_t> words, std::array<int, 6>* out) {
  stream.parallel_for(words.size(), [=] PERCH_DEVICE(std::uint64_t i) {
    const auto narrow = static_cast<std::uint16_t>(words[i]);
    out[i] = {perch::popcount(words[i]), perch::countl_zero(words[i]), perch::countr_zero(words[i]),
              perch::popcount(narrow),   perch::countl_zero(narrow),   perch::countr_zero(narrow)};
  });
}

CASE_F(Arithmetic, MathsWorksInDeviceCode, "NUM-4") {
  expect_functions(stream, 0.375F, 6.25F);
  expect_functions(stream, 0.375, 6.25);
  perch::CoherentBuffer<std::uint64_t> words(device, 3);
  std::ranges::copy(std::array<std::uint64_t, 3>{0, 0x0300'0000'0000'0128, ~0ULL}, words.begin());
  perch::DeviceBuffer<std::array<int, 6>> counts(device, 3);
  count_bits(stream, words.span(), counts.data());
  EXPECT_EQ(download(counts, stream), (std::vector<std::array<int, 6>>{
                                          {0, 64, 64, 0, 16, 16}, {5, 6, 3, 3, 7, 3}, {64, 0, 0, 16, 0, 0}}));
}

}  // namespace
}  // namespace conformance::numbers
