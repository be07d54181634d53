// How wide literals, sums and powers of integers are, and what is known of integer data as an index.
#include <cmath>
#include <numbers>
#include <random>

#include "dsl/language/value_ranges.h"
#include "ir/visit.h"
#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using I = const Expr&;

Expr some(DType type) { return scalar(type, "x"); }

/// `element(X(i), i, n)` for seven ones.
void expect_elements(DType type, const std::function<Expr(I, I, I)>& element, const Values& wanted,
                     double tolerance = 0) {
  const Expr n = size_var("n");
  const Tensor X = placeholder({n}, type, "X"), Y = compute({n}, [&](I i) { return element(X(i), i, n); });
  EXPECT_EQ(Y.dtype(), type);
  expect_values(Schedule({X, Y}), wanted,
                {.sizes = {{"n", 7}},
                 .runners = {"simulate:host", "host"},
                 .inputs = {{"X", all(1)}},
                 .tolerance = tolerance});
}

TEST(Widths, OfLiteralsIndicesAndSizesAreThoseOfTheDataThatTheyMeet) {
  expect_elements(f64, [](I x, I, I n) { return x * (0.12 * n); }, all(0.12 * 7));
  expect_elements(f32, [](I x, I, I n) { return x * (0.12 * n); }, all(0.12F * 7));
  expect_elements(f64, [](I x, I i, I n) { return x * true_divide(i, n); }, [](double i) { return i / 7; });
  expect_elements(
      f64, [](I x, I i, I) { return x * (0.1 * (1 << i)); }, [](int64_t i) { return 0.1 * (1 << i); });
  expect_elements(f64, [](I x, I i, I) { return x * ((i < 9) * 0.1); }, all(0.1));
  expect_elements(
      f64, [](I x, I, I n) { return x * (-fma(0.1, n, 1) % 0.3); },
      all(std::fma(6, 0.3, -std::fma(0.1, 7, 1))));
  expect_elements(f64, [](I, I, I n) { return cast(0.12 * n, f64); }, all(0.12 * 7));
  expect_elements(f64, [](I x, I, I n) { return x * cast(0.12 * n, f32); }, all(0.12F * 7));
}

TEST(Widths, StayOpenThroughFunctionsSelectsAndSums) {
  constexpr double pi = std::numbers::pi;
  expect_elements(
      f64, [](I x, I i, I) { return x * sin(pi * i / 7); }, [](double i) { return std::sin(pi * i / 7); },
      1e-15);
  expect_elements(f64, [](I x, I, I n) { return x * pow(sqrt(n), 3); }, all(7 * std::sqrt(7)), 1e-15);
  expect_elements(
      f64, [](I x, I, I n) { return x * (select(x > 0, 0.1, 0.2) * 3 + maximum(0.1 * n, 0)); },
      all(0.1 * 3 + 0.1 * 7));
  // In f32 the two sides are equal.
  expect_elements(f64, [](I x, I, I n) { return select(n + 1e-9 > n && x > 0, x, 0); }, all(1));
  expect_elements(f64, [](I x, I, I n) { return x * select(n + 1e-9 > n, 1, 2); }, all(1));
  const ReduceAxis k = reduce_axis(2);
  expect_elements(f64, [&](I x, I, I) { return x * sum(0.1 * k, k); }, all(0.1));
}

TEST(Widths, Are32BitsUnlessSomethingAsksForMore) {
  const Expr n = size_var("n"), choice = select(n > 3, 100'000, 2);
  EXPECT_EQ((0.12 * n).dtype(), f32);
  EXPECT_EQ((some(i64) * (0.12 * n)).dtype(), f32);
  EXPECT_EQ((some(i32) * 0.5).wide(), ir::Expr());
  EXPECT_EQ(select(n > 3, some(f16), 0.12 * n).dtype(), f16);
  EXPECT_EQ((choice + 1).dtype(), i32);
  EXPECT_EQ((some(u8) + choice % 7).dtype(), u8);
  expect_elements(
      i64, [](I x, I, I size) { return x * (select(size > 3, 100'000, 2) * 100'000); }, all(1e10));
  const Map narrow(8, f32, [](I x) { return x * sin(0.1 * select(x > 0, 1, 2)); });
  EXPECT_THAT(build(narrow.s, "opencl:generic").source("opencl"),
              ::testing::Not(::testing::HasSubstr("double")));
}

TEST(IntegerSums, Have32BitsOnlyWhereTheExtentsProveThatEnough) {
  const auto type_of = [](DType type, I extent) { return sum(some(type), reduce_axis(extent)).dtype(); };
  EXPECT_EQ(type_of(u8, 16'843'009), u32);
  EXPECT_EQ(type_of(u8, 16'843'010), u64);
  EXPECT_EQ(type_of(i16, 65'536), i32);
  EXPECT_EQ(type_of(i16, 65'537), i64);
  EXPECT_EQ(type_of(bool_, int64_t{1} << 31), i64);
  EXPECT_EQ(type_of(bool_, size_var("n")), i64);
  EXPECT_EQ(type_of(i8, minimum(size_var("n"), 1000)), i32);
  EXPECT_EQ(type_of(i32, size_var("n")), i32);
  const Expr n = size_var("n");
  EXPECT_EQ((sum(some(u16), reduce_axis(n)) - n).dtype(), i64);
}

TEST(IntegerSums, GiveTheMeanOfALargeImage) {
  const Tensor X = placeholder({4320, 7680}, u8, "X");
  const ReduceAxis y = reduce_axis(4320), x = reduce_axis(7680);
  std::vector<uint8_t> image(size_t{4320} * 7680, 200);
  std::vector<float> mean(1);
  const Tensor M = compute({1}, [&](I) { return true_divide(sum(X(y, x), {y, x}), 4320 * 7680); });
  Schedule s({X, M});
  s.bind_thread(s.loops(M)[0], block_x);
  build(s, "host")(view(image, {4320, 7680}), mean);
  EXPECT_EQ(mean[0], 200);
}

TEST(IntegerSums, RefuseAProductThatCanWrap) {
  const ReduceAxis k = reduce_axis(4);
  const Tensor A = placeholder({4}, i8, "A"), B = placeholder({4}, i8, "B"), U = placeholder({4}, u16, "U");
  for (const Expr& term : {A(k) * B(k), select(k > 0, A(k) * B(k) + 1, 0), A(k) * B(k) * 0.5})
    expect_error<DefinitionError>([&] { sum(term, k); },
                                  {"A[k] * B[k]", "can wrap in i8", "cast(A[k], i32)"});
  expect_error<DefinitionError>([&] { sum(3 * U(k), k); }, {"cast(U[k], u32)"});
  const auto expect_total = [&](I term, double total) {
    expect_values(Schedule({A, B, compute({}, [&] { return sum(term, k); })}), all(total),
                  {.runners = interpreters(), .inputs = {{"A", all(100)}, {"B", all(100)}}});
  };
  expect_total(cast(A(k), i32) * B(k), 40'000);
  expect_total(A(k) * (B(k) > 0), 400);
  expect_total((A(k) & 7) * (B(k) >> 4), 4 * 4 * 6);
  expect_total(cast(cast(A(k), i32) * B(k), i8), 64);
}

TEST(IntegerPowers, AreExactAndWrapAsProductsDo) {
  const auto expect_powers = [](DType type, const std::function<Expr(I)>& f,
                                const std::vector<double>& inputs, const std::vector<double>& results) {
    Map map(8, type, f);
    EXPECT_EQ(map.B.dtype(), type);
    spread(map.s, map.i, 2, 4);
    Runners runners = default_runners();
    runners.insert(runners.end(), {"build:cuda:sm_90", "build:rocm:gfx942"});
    expect_values(map.s, listed(results), {.runners = runners, .inputs = {{"A", listed(inputs)}}});
  };
  expect_powers(i64, [](I x) { return pow(3, x); }, {20, 0, 1, -2}, {3486784401, 1, 3, 0});
  expect_powers(i8, [](I x) { return pow(x, x - 2); }, {-1, 1, 0, 2, 5, 6, -3, 127},
                {-1, 1, 0, 1, 125, 16, 0, 127});
  expect_powers(u32, [](I x) { return pow(x, 100) + pow(2, x); }, {1, 32}, {3, 0});
  expect_values(Schedule({compute({40}, [](I i) { return pow(2, i); })}),
                [](double i) { return std::exp2(i); });
  expect_error<DefinitionError>([] { pow(some(i32), -1); }, {"negative power -1", "cast(x, f32)"});
}

TEST(DataAsIndex, NeedsNoClampWhereItsArithmeticBoundsIt) {
  const Tensor table = placeholder({16}, f32, "Q"), bytes = placeholder({2}, u8, "bytes");
  const Tensor high = compute({2}, [&](I i) { return bytes(i) >> 4; }, "high");
  for (const std::function<Expr(I)>& index :
       std::vector<std::function<Expr(I)>>{[&](I i) { return bytes(i) >> 4; }, [&](I i) { return high(i); },
                                           [&](I i) { return (bytes(i) >> 6 << 2) | (bytes(i) >> 4 & 3); },
                                           [&](I i) { return (cast(bytes(i), u64) << 56) >> 60; }}) {
    expect_values(
        Schedule({table, bytes, compute({2}, [&](I i) { return table(index(i)); })}), listed({15, 2}),
        {.runners = interpreters(), .inputs = {{"Q", counting_from(0)}, {"bytes", listed({0xf1, 0x2e})}}});
  }
  expect_error<DefinitionError>([&] { compute({2}, [&](I i) { return table(bytes(i) >> 3); }); },
                                {"must stay below 16"});
  expect_error<DefinitionError>([&] { compute({2}, [&](I i) { return table(cast(bytes(i), i8) >> 4); }); },
                                {"can be negative"});
}

TEST(DataAsIndex, MayBeAPositionOrACount) {
  for (const Expr& n : {Expr(4), size_var("n")}) {
    const Tensor X = placeholder({n}, f32, "X"), longer = placeholder({n + 1}, f32, "longer");
    const ReduceAxis k = reduce_axis(n);
    const Tensor least = compute({}, [&] { return argmin(X(k), k); }, "least");
    const Tensor Y = compute({}, [&] { return X(argmax(X(k), k)) - X(least()) + longer(sum(X(k) > 0, k)); });
    expect_values(
        Schedule({X, longer, Y}), all(9 + 2 + 300),
        {.sizes = {{"n", 4}}, .inputs = {{"X", listed({1, 9, -2, 3})}, {"longer", counting_from(0, 100)}}});
    expect_error<DefinitionError>([&] { compute({}, [&] { return X(argmax(X(k), k) + 1); }); },
                                  {"must stay below"});
  }
}

TEST(ValueRanges, HoldEveryValueOfARandomFormula) {
  using ir::Op;
  std::mt19937_64 random(1);
  constexpr std::array operations = {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Mod, Op::Min, Op::Max, Op::And,
                                     Op::Or,  Op::Xor, Op::Shl, Op::Shr, Op::Pow, Op::Neg, Op::Abs, Op::Not};
  constexpr std::array types = {i8, u8, i16, u32, i64, u64};
  const auto number = [&](DType type) {
    const auto bits = static_cast<int64_t>(random());
    return ir::cast(
        type, ir::constant(i64, ir::Scalar{.integer = bits >> (random() % 2 == 0 ? 59 : random() % 64)}));
  };
  for (int trial = 0; trial < 3000; ++trial) {
    const ir::Expr x = ir::variable("x", {types[random() % types.size()]});
    ir::Exprs made = {x};
    for (int step = 0; step < 5; ++step) {
      const DType type = random() % 3 == 0 ? types[random() % types.size()] : made.back()->dtype();
      const Op op = operations[random() % operations.size()];
      const ir::Expr a = ir::cast(type, made.back()),
                     b = random() % 2 == 0 ? number(type) : ir::cast(type, made[random() % made.size()]);
      made.push_back(ir::is_unary(op)    ? ir::unary(op, a)
                     : random() % 4 == 0 ? ir::binary(op, b, a)
                                         : ir::binary(op, a, b));
    }
    const ir::Interval range = dsl::ValueRanges()(made.back());
    for (int sample = 0; range.bounded() && sample < 8; ++sample) {
      const int64_t value = ir::substitute(made.back(), {{x, number(x->dtype())}})->value.integer;
      ASSERT_TRUE(value >= range.low && value <= range.high) << Expr(made.back()).str() << " gave " << value;
    }
  }
}

}  // namespace
}  // namespace lanewise::testing
