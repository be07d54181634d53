#include <gtest/gtest.h>

#include <cfloat>

#include "tests/fuzz/oracle/evaluate.h"
#include "tests/fuzz/oracle/numbers.h"

// An oracle that allowed too much would pass every kernel, so these hold it to values worked out by hand.
namespace lanewise::fuzz {
namespace {

using Formula = std::function<Term(const Source&, const Axis&)>;

/// What `formula(X, k)` may be, where k runs over the f32 vector X.
std::string outcome(const std::vector<double>& values, const Formula& formula,
                    const Latitude& latitude = {}) {
  Computes computes;
  const Term count = std::ssize(values);
  const Source X = computes.input({count}, f32, [&](int64_t n) { return ir::Scalar{.real = values[n]}; });
  const Source Y = computes.compute({}, [&](const Terms&) { return formula(X, axis(count, "k")); });
  return evaluate(computes, latitude).at(Y.id)[0].str(Y.type);
}

Term total(const Source& X, const Axis& k) { return reduce(Op::Add, X.at({k.index}), {k}); }

constexpr Latitude any_order = {.reorders_sums = true};

TEST(Oracle, FusesOnlyTheProductOfASum) {
  const std::vector<double> values = {-1, 1 + 0x1p-12};  // whose square has a last bit that f32 cannot hold
  const auto square = [](const Term& x) { return x * unary(Op::Abs, x); };
  EXPECT_EQ(outcome(values, [&](const Source& X, const Axis&) { return square(X.at({1})) + X.at({0}); }),
            "0.00048828125");
  EXPECT_EQ(outcome(values, [&](const Source& X,
                                const Axis& k) { return reduce(Op::Add, square(X.at({k.index})), {k}); }),
            "0.0004883408546447754");
}

TEST(Oracle, BoundsASumOnlyIfItsOrderMatters) {
  EXPECT_EQ(outcome({0x1p24, 1, 1}, total), "16777216");
  EXPECT_EQ(outcome({0x1p24, 1, 1}, total, any_order), "from 16777210 to 16777226");
  EXPECT_EQ(outcome({0.25, -3, 1000}, total, any_order), "997.25");
  EXPECT_EQ(outcome({1, -INFINITY}, total, any_order), "-inf");
  EXPECT_EQ(outcome({INFINITY, -INFINITY}, total, any_order), "nan");
  EXPECT_EQ(outcome({FLT_MAX, FLT_MAX, -FLT_MAX}, total, any_order), "from -inf to inf or nan");
}

TEST(Oracle, KeepsTheSignOfZeroWhereItIsDefined) {
  EXPECT_EQ(outcome({0}, [](const Source& X, const Axis&) { return X.at({0}) * -2; }), "-0");
  EXPECT_EQ(outcome({0, -0.0}, [](const Source& X, const Axis&) { return maximum(X.at({0}), X.at({1})); }),
            "from -0 to 0");
  EXPECT_FALSE(Possible::exactly({.real = 0}, f32).allows({.real = -0.0}, f32));
}

TEST(Oracle, CarriesAFunctionsErrorOnward) {
  const auto rounded_exp = [](Op rounding) {
    return [=](const Source& X, const Axis&) { return unary(rounding, unary(Op::Exp, X.at({0}))); };
  };
  EXPECT_EQ(outcome({0}, rounded_exp(Op::Floor)), "1");
  EXPECT_EQ(outcome({0}, rounded_exp(Op::Floor), {.function_ulps = 3}), "from 0 to 1");
  EXPECT_EQ(outcome({0}, rounded_exp(Op::Round), {.function_ulps = 3}), "1");
}

TEST(Oracle, FindsTheFirstExtremeOrNan) {
  const auto place = [](const Source& X, const Axis& k) {
    return position_of(Op::Max, X.at({k.index}), {k});
  };
  EXPECT_EQ(outcome({1, 5, 5}, place), "1");
  EXPECT_EQ(outcome({1, 5, NAN, NAN}, place), "2");
  EXPECT_EQ(outcome({}, place), "0");
}

TEST(Oracle, FollowsTheManualsArithmetic) {
  EXPECT_EQ(integer_operation(Op::Div, i32, -7, 2), -4);
  EXPECT_EQ(integer_operation(Op::Mod, i32, 7, -2), -1);
  EXPECT_EQ(integer_operation(Op::Div, i8, -128, -1), -128);
  EXPECT_EQ(integer_operation(Op::Shr, i8, -5, 9), -1);
  EXPECT_EQ(integer_operation(Op::Lt, u64, 1, -1), 1);
  EXPECT_EQ(to_integer(-1e30, u8), 0);
  EXPECT_EQ(to_integer(INFINITY, i64), INT64_MAX);
  EXPECT_EQ(rounded(2049, f16), 2048);
  EXPECT_EQ(rounded(65520, f16), INFINITY);
  EXPECT_EQ(rounded(259, bf16), 260);
}

}  // namespace
}  // namespace lanewise::fuzz
