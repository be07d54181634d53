// Only an fma, and the product that is the term of a sum, fuse.
#include <cmath>
#include <limits>

#include "tests/support/examples.h"
#include "tests/support/run.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::HasSubstr;
using ::testing::Not;

// Its square is 1 + 2^-11 + 2^-24, which f32 rounds to 1 + 2^-11.
constexpr double near_one = 1 + 0x1p-12, rounded_square = 1 + 0x1p-11, lost_bit = 0x1p-24;

/// The first two terms of A[k] * B[k] cancel, but for the bit that rounding the second would lose.
void expect_total(const Schedule& s, double total) {
  const CheckOptions options = {.inputs = {{"A", listed({-1, near_one, 0, 0})},
                                           {"B", listed({rounded_square, near_one, 0, 0})},
                                           {"M", all(1)}}};
  const Call call = {{{4}, {4}, {4}, {}}, reference_for(s, options).arguments};
  for (const std::string& runner : default_runners())
    EXPECT_EQ(run(s, call, runner).back()[0].real, total) << runner << "\n" << s;
}

class Terms : public ::testing::Test {
 protected:
  static Tensor total_of(const std::function<Expr(const Expr&)>& term) {
    const ReduceAxis k = reduce_axis(4);
    return compute({}, [&] { return sum(term(k), k); }, "S");
  }
  /// The order of the terms is the definition's.
  [[nodiscard]] Schedule in_order(const Tensor& total) const {
    Schedule s({A, B, M, total});
    s.unroll(s.loops(total)[0]);
    return s;
  }
  [[nodiscard]] Expr product(const Expr& k) const { return A(k) * B(k); }

  Tensor A = placeholder({4}, f32, "A"), B = placeholder({4}, f32, "B"), M = placeholder({4}, bool_, "M");
};

TEST(Rounding, AProductHasOneValueWhereverItIsUsed) {
  const Tensor X = placeholder({2, 4}, f32, "X");
  const Tensor Z = compute({2, 4}, [&](const Expr& i, const Expr& j) { return X(i, j) * 0.7; }, "Z");
  const auto softmax = [&](const std::function<Expr(const Expr&, const Expr&)>& z) {
    const ReduceAxis k = reduce_axis(4);
    return Schedule({X, compute({2, 4}, [&](const Expr& i, const Expr& j) {
                       const Expr top = reduce_max(z(i, k), k);
                       return exp(z(i, j) - top) / sum(exp(z(i, k) - top), k);
                     })});
  };
  const CheckOptions lowest = {.inputs = {{"X", all(std::numeric_limits<float>::lowest())}}};
  expect_values(softmax([&](const Expr& i, const Expr& j) { return Z(i, j); }), all(0.25), lowest);
  expect_values(softmax([&](const Expr& i, const Expr& j) { return X(i, j) * 0.7; }), all(0.25), lowest);
}

TEST(Rounding, EachOperationRoundsButAnFma) {
  const CheckOptions options = {.inputs = {{"A", all(near_one)}}, .tolerance = 0};
  for (const int64_t lanes : {1, 4}) {
    Map plain(16, f32, [](const Expr& x) { return x * x - rounded_square; });
    Map fused(16, f32, [](const Expr& x) { return fma(x, x, -rounded_square); });
    spread(plain.s, plain.i, 4, lanes);
    spread(fused.s, fused.i, 4, lanes);
    expect_values(plain.s, all(0), options);
    expect_values(fused.s, all(lost_bit), options);
  }
}

TEST(Rounding, NoCompilerAfterOursMayFuse) {
  for (const DType type : {f32, f64}) {
    const Schedule s = Map(64, type, [](const Expr& x) { return x * x + x; }).s;
    EXPECT_THAT(build(s, "cuda:sm_90").source("asm"),
                AllOf(HasSubstr("mul.rn.f"), HasSubstr("add.rn.f"), Not(HasSubstr("fma."))));
    for (const char* target : {"rocm:gfx900", "rocm:gfx942"})
      EXPECT_THAT(build(s, target).source("asm"), Not(ContainsRegex("v_(pk_)?(fma|mac|mad)c?_f")));
    EXPECT_THAT(build(s, "opencl:nvidia").source("opencl"), HasSubstr("#pragma OPENCL FP_CONTRACT OFF"));
  }
}

TEST_F(Terms, ThatAreProductsFuseUnderAnyMask) {
  for (const std::function<Expr(const Expr&)>& term : std::vector<std::function<Expr(const Expr&)>>{
           [&](const Expr& k) { return product(k); },
           [&](const Expr& k) { return select(M(k), product(k), 0); },
           [&](const Expr& k) { return select(k > 2, 0, select(M(k), product(k), 0)); }}) {
    expect_total(in_order(total_of(term)), lost_bit);
  }
}

TEST_F(Terms, FuseBesideOtherReductionsAndInSerialOnes) {
  const ReduceAxis k = reduce_axis(4);
  for (const ReduceAxis& other : {k, reduce_axis(2)}) {
    const Tensor total =
        compute({}, [&] { return reduce_max(A(other), other) * 0 + sum(select(M(k), product(k), 0), k); });
    expect_total(in_order(total), lost_bit);
  }
}

TEST_F(Terms, FuseInPartialSums) {
  const Tensor total = total_of([&](const Expr& k) { return select(M(k), product(k), 0); });
  Schedule s({A, B, M, total});
  const auto [part, inside] = s.split(s.loops(total)[0], 3);
  s.rfactor(part);
  s.unroll(inside);
  expect_total(s, lost_bit);
}

TEST_F(Terms, ReadFromAComputeAreRoundedHoweverItIsScheduled) {
  const Tensor P = compute({4}, [&](const Expr& k) { return product(k); }, "P");
  const Tensor one = compute({4}, [](const Expr&) { return Expr(1.0); }, "one");
  const Tensor total = total_of([&](const Expr& k) { return P(k); });
  Schedule stored = in_order(total), inlined = stored, attached = stored;
  inlined.compute_inline(P);
  attached.compute_at(P, attached.loops(total)[0]);
  Schedule scaled = in_order(total_of([&](const Expr& k) { return P(k) * one(k); }));
  scaled.compute_inline(P);
  scaled.compute_inline(one);
  for (const Schedule& s : {stored, inlined, attached, scaled}) expect_total(s, 0);
}

}  // namespace
}  // namespace lanewise::testing
