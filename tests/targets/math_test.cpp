#include <gtest/gtest.h>

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "targets/build/build.h"

// The bounds that docs/math.md states, on every target that can run here.
namespace lanewise {
namespace {

using Exact = long double;
constexpr int count = 4096;

struct Bounds {
  double f32, f64;
};

struct Function {
  std::string name;
  Expr (*define)(const Expr&, const Expr&);
  Exact (*exact)(Exact, Exact);
  double low, high;  // where most arguments lie
  Bounds llvm, opencl;
};

#define UNARY(name) \
  #name, [](const Expr& x, const Expr&) { return name(x); }, [](Exact x, Exact) { return std::name(x); }

#define BINARY(name)                                              \
  #name, [](const Expr& x, const Expr& y) { return name(x, y); }, \
      [](Exact x, Exact y) { return std::name(x, y); }

std::vector<Function> functions() {
  return {
      {"divide",
       [](const Expr& x, const Expr& y) { return x / y; },
       [](Exact x, Exact y) { return x / y; },
       -9,
       9,
       {0.5, 0.5},
       {2.5, 0.5}},
      {UNARY(sqrt), 0, 4, {0.5, 0.5}, {3, 0.5}},
      {"rsqrt",
       [](const Expr& x, const Expr&) { return rsqrt(x); },
       [](Exact x, Exact) { return 1 / std::sqrt(x); },
       0,
       4,
       {2, 2},
       {2, 2}},
      {UNARY(exp), -105, 90, {3, 3}, {3, 3}},
      {UNARY(exp2), -151, 129, {3, 3}, {3, 3}},
      {UNARY(log), 0, 3, {3, 3}, {3, 3}},
      {UNARY(log2), 0, 3, {3, 3}, {3, 3}},
      {UNARY(sin), -20, 20, {4, 4}, {4, 4}},
      {UNARY(cos), -20, 20, {4, 4}, {4, 4}},
      {UNARY(tanh), -3, 3, {4, 4}, {5, 5}},
      {UNARY(erf), -4.5, 4.5, {4, 4}, {16, 16}},
      {UNARY(log1p), -1, 3, {3, 3}, {3, 3}},
      {UNARY(expm1), -20, 20, {3, 3}, {3, 3}},
      {UNARY(tan), -20, 20, {5, 5}, {5, 5}},
      {UNARY(asin), -1, 1, {4, 4}, {4, 4}},
      {UNARY(acos), -1, 1, {4, 4}, {4, 4}},
      {UNARY(atan), -9, 9, {5, 5}, {5, 5}},
      {UNARY(sinh), -90, 90, {4, 4}, {4, 4}},
      {UNARY(cosh), -90, 90, {4, 4}, {4, 4}},
      {UNARY(cbrt), -9, 9, {4, 4}, {4, 4}},
      {UNARY(erfc), -4, 11, {16, 16}, {16, 16}},
      {UNARY(trunc), -9, 9, {0, 0}, {0, 0}},
      {"sigmoid",
       [](const Expr& x, const Expr&) { return sigmoid(x); },
       [](Exact x, Exact) { return 1 / (1 + std::exp(-x)); },
       -105,
       20,
       {5, 5},
       {7, 5}},
      {BINARY(atan2), -9, 9, {6, 6}, {6, 6}},
      {BINARY(hypot), -9, 9, {4, 4}, {4, 4}},
      {BINARY(copysign), -9, 9, {0, 0}, {0, 0}},
      {BINARY(pow), -2, 25, {4, 4}, {16, 16}},
  };
}

/// Every pair of special values, then arguments from the function's own range and of any magnitude in turn.
template <class Real>
std::array<std::vector<Real>, 2> arguments_for(const Function& function) {
  using Limits = std::numeric_limits<Real>;
  using Bits = std::conditional_t<sizeof(Real) == 4, uint32_t, uint64_t>;
  std::vector<Real> special = {Limits::quiet_NaN()};
  for (const Real value : std::initializer_list<Real>{0, 0.5, 1, 2, 3, 709.5, Limits::denorm_min(),
                                                      Limits::min(), Limits::max(), Limits::infinity()}) {
    special.insert(special.end(), {value, -value});
  }
  std::array<std::vector<Real>, 2> arguments;
  for (const Real x : special) {
    arguments[0].insert(arguments[0].end(), special.size(), x);
    arguments[1].insert(arguments[1].end(), special.begin(), special.end());
  }
  std::mt19937_64 random(7);
  std::uniform_real_distribution<double> usual(function.low, function.high);
  for (std::vector<Real>& list : arguments) {
    while (list.size() < count) {
      list.push_back(list.size() % 4 == 0 ? std::bit_cast<Real>(static_cast<Bits>(random()))
                                          : static_cast<Real>(usual(random)));
    }
  }
  return arguments;
}

/// Infinite unless NaN, overflow and the sign of an exact zero all come out right.
template <class Real>
double error_in_ulp(Real got, Exact exact) {
  using Limits = std::numeric_limits<Real>;
  const auto rounded = static_cast<Real>(exact);
  if (std::isnan(rounded) || std::isnan(got))
    return std::isnan(rounded) == std::isnan(got) ? 0 : Limits::infinity();
  if (std::isinf(rounded) || exact == 0)
    return got == rounded && std::signbit(got) == std::signbit(rounded) ? 0 : Limits::infinity();
  const int exponent = std::max(std::ilogb(exact), Limits::min_exponent - 1);
  return static_cast<double>(std::ldexp(std::abs(got - exact), Limits::digits - 1 - exponent));
}

template <class Real>
void check(const Function& function, const std::string& target, double bound) {
  const DType type = dtype_of<Real>();
  const Tensor x = placeholder({count}, type, "x"), y = placeholder({count}, type, "y");
  const Tensor z = compute({count}, [&](const Expr& i) { return function.define(x(i), y(i)); }, "z");
  Schedule s({x, y, z});
  const auto [block, thread, pair] = s.split(s.loops(z)[0], {infer, 64, 2});
  s.bind_thread(block, block_x);
  s.bind_thread(thread, thread_x);
  s.vectorize(pair);

  const auto [xs, ys] = arguments_for<Real>(function);
  std::vector<Real> zs(count);
  build(s, target)(xs, ys, zs);
  double worst = 0;
  int at = 0;
  for (int n = 0; n < count; ++n) {
    const double error = error_in_ulp(zs[n], function.exact(xs[n], ys[n]));
    if (error > worst) std::tie(worst, at) = std::pair(error, n);
  }
  ::testing::Test::RecordProperty(std::string(name_of(type)) + "_ulp", std::to_string(worst));
  // The margin is for the rounding of the reference.
  EXPECT_LE(worst, bound + 0.001) << function.name << " of " << name_of(type) << " at (" << xs[at] << ", "
                                  << ys[at] << ") gave " << zs[at];
}

class Math : public ::testing::TestWithParam<std::tuple<DeviceKind, int>> {};

TEST_P(Math, StaysWithinItsBound) {
  const auto [kind, position] = GetParam();
  const std::string target(name_of(kind));
  if (devices(kind).empty()) GTEST_SKIP() << "there is no " << target << " device";
  const Function function = functions()[position];
  const Bounds bounds = kind == DeviceKind::opencl ? function.opencl : function.llvm;
  check<float>(function, target, bounds.f32);
  if (machine_of(target).has_f64) check<double>(function, target, bounds.f64);
}

INSTANTIATE_TEST_SUITE_P(Targets, Math,
                         ::testing::Combine(::testing::Values(DeviceKind::host, DeviceKind::cuda,
                                                              DeviceKind::rocm, DeviceKind::opencl),
                                            ::testing::Range(0, static_cast<int>(functions().size()))),
                         [](const auto& test) {
                           return std::string(name_of(std::get<0>(test.param))) + "_" +
                                  functions()[std::get<1>(test.param)].name;
                         });

}  // namespace
}  // namespace lanewise
