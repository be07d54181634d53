// The type rules and the arithmetic of the language.
#include <cmath>

#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using Function = std::function<Expr(const Expr&)>;

Expr some(DType type) { return scalar(type, "x"); }

/// Expects the same results whether the operands are data or constants.
void expect_map(DType type, const Function& f, const std::vector<double>& inputs,
                const std::vector<double>& results) {
  expect_values(Map(inputs.size(), type, f).s, listed(results),
                {.inputs = {{"A", listed(inputs)}}, .tolerance = 0});
  for (size_t n = 0; n < inputs.size(); ++n) {
    const ir::Expr folded = f(Expr(ir::constant(type, inputs[n]))).node();
    ASSERT_EQ(folded->op, ir::Op::Const);
    EXPECT_THAT(ir::convert(folded->value, folded->dtype(), f64).real,
                ::testing::NanSensitiveDoubleEq(results[n]));
  }
}

TEST(Types, TheWiderWinsAndFloatBeatsInteger) {
  const std::vector<std::array<DType, 3>> rules = {
      {i8, i8, i8},    {i8, i32, i32},   {u16, u64, u64}, {i64, f32, f32},     {f32, f64, f64},
      {f16, f16, f32}, {f16, bf16, f32}, {bf16, i8, f32}, {bool_, bool_, i32}, {bool_, u8, u8}};
  for (const auto& [a, b, result] : rules) {
    EXPECT_EQ((some(a) + some(b)).dtype(), result) << name_of(a) << " + " << name_of(b);
    EXPECT_EQ((some(b) * some(a)).dtype(), result) << name_of(b) << " * " << name_of(a);
  }
  EXPECT_EQ((size_var("n") + some(u8)).dtype(), i64);
  EXPECT_EQ((-some(f16)).dtype(), f32);
  EXPECT_EQ(select(some(bool_), some(f16), 0).dtype(), f16);
  EXPECT_EQ(sqrt(some(i64)).dtype(), f32);
  EXPECT_EQ(sqrt(some(f64)).dtype(), f64);
  EXPECT_EQ(floor(some(i16)).dtype(), i16);
  EXPECT_EQ(pow(some(i32), 3).dtype(), i32);
  EXPECT_EQ(true_divide(some(i32), 2).dtype(), f32);
}

TEST(Types, MixedSignednessIsRefused) {
  const Expr a = scalar(i32, "a"), b = scalar(u8, "b");
  expect_error<DefinitionError>([&] { return a + b; },
                                {"'+' mixes signed and unsigned", "a is i32", "b is u8", "cast"});
  expect_error<DefinitionError>([&] { return a < b; }, {"mixes signed and unsigned"});
  expect_error<DefinitionError>([&] { select(a > 0, a, b); }, {"'select' mixes"});
}

TEST(Literals, TakeTheOtherOperandsType) {
  EXPECT_EQ((some(u8) + 1).dtype(), u8);
  EXPECT_EQ((some(f32) * 0.1).dtype(), f32);
  EXPECT_EQ((some(i32) * 0.5).dtype(), f32);
  EXPECT_EQ((some(i8) + select(some(bool_), 1, 2)).dtype(), i8);
  EXPECT_EQ(Expr(1).dtype(), i32);
  EXPECT_EQ(Expr(int64_t{1} << 40).dtype(), i64);
  EXPECT_EQ(Expr(0.5).dtype(), f32);
  EXPECT_EQ(select(some(bool_), UINT64_MAX, 1).dtype(), u64);
  expect_map(f64, [](const Expr& x) { return x * 0.1 + sqrt(Expr(2.0)); }, {0}, {std::sqrt(2.0)});
  expect_map(f64, [](const Expr& x) { return x * 0.1; }, {1}, {0.1});
}

TEST(Literals, ThatDoNotFitAreRefusedButStillCompare) {
  expect_error<DefinitionError>([] { return some(u8) + 300; }, {"300 does not fit u8", "cast"});
  expect_error<DefinitionError>([] { return some(u32) * -1; }, {"-1 does not fit u32"});
  expect_map(u8, [](const Expr& x) { return x < 300 && x > -1; }, {0, 44, 255}, {1, 1, 1});
  expect_map(u64, [](const Expr& x) { return x > -1 && x != -1 && !(x <= -1); }, {0, 0x1p63}, {1, 1});
  expect_map(i64, [](const Expr& x) { return x < UINT64_MAX && !(UINT64_MAX == x); }, {-1, 5}, {1, 1});
}

TEST(Conditions, HaveNoTruthValueUntilTheKernelRuns) {
  const Expr y = some(i32);
  expect_error<DefinitionError>([&] { return static_cast<bool>(y > 0); }, {"no truth value", "select("});
  expect_error<DefinitionError>([&] { return (0 <= y) < 10; }, {"not 0 <= y < H"});
  expect_error<DefinitionError>([&] { select(y, 1, 2); }, {"select needs a condition", "x is i32"});
  expect_error<DefinitionError>([&] { return some(f32) & y; },
                                {"needs integers or conditions", "parentheses"});
}

TEST(Conditions, AreZeroOrOneAtAnyWidthAndType) {
  const auto f = [](const Expr& x) {
    return cast(select(x > 1 && x < 5, clamp(x, 3, 4), 0), i32) * 10 + cast(x < 3, i32);
  };
  for (const DType type : {i8, u8, f32}) {
    for (const int64_t width : {1, 2, 3, 4, 5, 8, 16}) {
      auto [A, B, s, i] = Map(48, type, f);
      spread(s, i, 2, width);
      const Runners runners =
          width == 3 || width == 16 ? default_runners() : Runners{"host", "build:opencl:intel"};
      expect_values(s, listed({1, 1, 31, 30, 40, 0}),
                    {.runners = runners, .inputs = {{"A", listed({0, 1, 2, 3, 4, 5})}}});
    }
  }
}

TEST(Division, RoundsTowardMinusInfinityForConstantsIndicesAndData) {
  struct Rule {
    Function f;
    std::function<double(double)> exact;
    double at_minus_one;
  };
  const std::vector<Rule> rules = {
      {[](const Expr& x) { return (6 * x + 1) / 3; }, [](double x) { return std::floor((6 * x + 1) / 3); },
       -2},
      {[](const Expr& x) { return (x - 3) % 4; },
       [](double x) { return x - 3 - 4 * std::floor((x - 3) / 4); }, 0},
      {[](const Expr& x) { return -(-x / -4); }, [](double x) { return std::ceil(x / -4); }, 1}};
  for (const Rule& rule : rules) {
    EXPECT_EQ(ir::as_integer(rule.f(-1).node()), rule.at_minus_one);
    std::vector<double> inputs, results;
    for (int x = -9; x <= 9; ++x) results.push_back(rule.exact(inputs.emplace_back(x)));
    expect_map(i32, rule.f, inputs, results);
    expect_values(Schedule({compute({19}, [&](const auto& i) { return rule.f(i - 9); })}), listed(results));
  }
}

TEST(Division, ByZeroGivesZero) {
  expect_map(i32, [](const Expr& x) { return 7 / x * 100 + 7 % x; }, {0, 2, -2}, {0, 301, -401});
  expect_values(
      Schedule({compute({3}, [](const auto& i) { return 7 / (2 * i - 2) * 100 + 7 % (2 * i - 2); })}),
      listed({-401, 0, 301}));
}

TEST(Arithmetic, DataIntegersWrap) {
  expect_map(i8, plus_one, {127, -1}, {-128, 0});
  expect_map(u16, [](const Expr& x) { return x * x; }, {65535, 256}, {1, 0});
  expect_map(i32, [](const Expr& x) { return x + 1 > x; }, {2147483647, 0}, {0, 1});
  expect_map(i32, [](const Expr& x) { return x / -1 + abs(x); }, {-2147483648.0, -3}, {0, 6});
}

TEST(Arithmetic, IndicesHave64BitsAndWrapLikeI64) {
  expect_values(Schedule({compute({3}, [](const auto& i) { return i * 2'000'000'000; })}),
                counting_from(0, 2e9));
  const auto hash = [](const auto& i) { return (i * 2654435761U * 2246822519U >> 40) % 1000; };
  for (const Expr& count : {Expr(9), size_var("n")}) {
    const auto wanted = [](int64_t i) {
      return ir::floor_mod(static_cast<int64_t>(i * uint64_t{2654435761} * 2246822519U) >> 40, 1000);
    };
    expect_values(Schedule({compute({count}, hash)}), wanted, {.sizes = {{"n", 9}}});
  }
}

TEST(Arithmetic, AnIndexThatRunTimeSizesWouldOverflowIsRefusedAtTheCall) {
  const Schedule s({compute({size_var("n")}, [](const auto& i) { return i * i * i * i % 1000; }, "B")});
  expect_values(s, listed({0, 1, 16, 81, 256, 625, 296}), {.sizes = {{"n", 7}}});
  std::vector<int64_t> large(70'000);
  expect_error<CallError>([&] { build(s, "host")(large); },
                          {"B computes i * i * i * i", "cast an operand to i64"});
}

TEST(Arithmetic, AFloatRemainderIsExactAndHasTheDivisorsSign) {
  expect_map(f32, [](const Expr& x) { return x % 0.1; }, {1, 7, 1e10},
             {std::fmod(1.0F, 0.1F), std::fmod(7.0F, 0.1F), not_a_number});
  expect_map(f32, [](const Expr& x) { return x % -2; }, {5.5, -0.5, 4}, {-0.5, -0.5, 0});
  expect_map(f32, [](const Expr& x) { return x % inf; }, {5.5, -1}, {5.5, inf});
}

TEST(Arithmetic, AFloatQuotientAgreesWithItsRemainder) {
  expect_map(f32, [](const Expr& x) { return floor_divide(x, 0.1); }, {1, 7, -1, inf}, {9, 69, -10, inf});
  expect_map(f32, [](const Expr& x) { return floor_divide(x, -3); }, {6, 7, 0x1p-60, -2}, {-2, -3, -1, 0});
  expect_map(f32, [](const Expr& x) { return floor_divide(x, inf); }, {2, -2}, {0, -1});
}

TEST(Arithmetic, AnIndexThatAlwaysOverflowsIsRefused) {
  const auto multiples = [](const Expr& i) {
    Expr total = 0;
    for (int n = 0; n < 40; ++n) total = total + i * (1 << 28) * (1 << 28);
    return total / 3;
  };
  expect_error<DefinitionError>([&] { compute({8}, multiples); }, {"overflows 64 bits", "cast it to i64"});
}

TEST(Arithmetic, RoundingAndConversion) {
  expect_map(f32, [](const Expr& x) { return round(x); }, {0.5, 1.5, 2.5, -3.5}, {0, 2, 2, -4});
  expect_map(f32, [](const Expr& x) { return cast(x, i8); }, {300, -300, -1.9, not_a_number, inf},
             {127, -128, -1, 0, 127});
  expect_map(f32, [](const Expr& x) { return cast(x, u32); }, {-1, 1e10}, {0, 4294967295});
  expect_map(i32, [](const Expr& x) { return cast(x, u8); }, {300, -1}, {44, 255});
  expect_map(f32, [](const Expr& x) { return cast(x, bf16); }, {257, 259}, {256, 260});
  expect_map(f32, [](const Expr& x) { return x % 2; }, {5.5, -0.5}, {1.5, 1.5});
}

TEST(Arithmetic, NanIsNeverFoldedAway) {
  const double nan = not_a_number;
  expect_map(f32, [](const Expr& x) { return x * 0; }, {inf, nan, 1}, {nan, nan, 0});
  // NOLINTNEXTLINE(misc-redundant-expression): it must not fold to 0
  expect_map(f32, [](const Expr& x) { return x - x; }, {inf, 1}, {nan, 0});
  expect_map(f32, [](const Expr& x) { return !(x < 1); }, {nan, 0}, {1, 0});
  expect_map(f32, [](const Expr& x) { return minimum(maximum(0, x), 5); }, {nan, 9}, {nan, 5});
  expect_map(f32, [](const Expr& x) { return fmin(fmax(x, 0), 5); }, {nan, 9}, {0, 5});
}

TEST(Arithmetic, ShiftsAndPowers) {
  expect_map(i32, [](const Expr& x) { return (-8 >> x) + (1 << x); }, {1, 32, -1}, {-2, -1, -1});
  expect_map(i32, [](const Expr& x) { return pow(x, 5) + pow(x, 0); }, {-3, 7}, {-242, 16808});
  expect_values(
      Schedule({compute({4}, [](const auto& i) { return ((i - 2) >> 1) + (1 << i) + (i ^ 1) + (~i & 2); })}),
      listed({3, 3, 7, 10}));
}

}  // namespace
}  // namespace lanewise::testing
