#include <random>

#include "ir/visit.h"
#include "targets/build/check_call.h"
#include "targets/build/contract_of.h"
#include "tests/targets/runtime/fixtures.h"

namespace lanewise::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;

class Refusals : public ::testing::Test {
 protected:
  void expect_refusal(const std::vector<CallArgument>& arguments,
                      std::initializer_list<std::string> phrases) {
    static const Kernel kernel = build(matrix_sum(), "host");
    expect_error<CallError>([&] { kernel.call(arguments); }, phrases);
    EXPECT_THAT(outputs_, Each(-1));
  }

  Floats inputs_ = counting(6), outputs_ = Floats(8, -1);
  ArrayView in_ = view(inputs_, {2, 3}), out_ = window(view(outputs_), 0, {2, 3});
};

TEST_F(Refusals, Count) { expect_refusal({in_, out_}, {"expected 3 arguments (A, B, C), got 2"}); }

TEST_F(Refusals, Type) {
  expect_refusal({in_, in_.as(i32), out_}, {"argument 'B'", "expected dtype f32, got i32"});
  expect_refusal({in_, 2.5, out_},
                 {"argument 'B'", "expected an array of f32 with shape [m, n], got a number"});
}

TEST_F(Refusals, Shape) {
  expect_refusal({in_, inputs_, out_},
                 {"argument 'B'", "[m, n] of rank 2, got [6] of rank 1; give", "view(elements, shape)"});
  expect_refusal({in_, in_, view(outputs_, {2, 4})},
                 {"argument 'C'", "[m, n] = [2, 3]", "n = 3 from 'A'", "got [2, 4]"});
}

TEST_F(Refusals, Device) {
  ArrayView elsewhere = in_;
  elsewhere.device = {DeviceKind::cuda, 1};
  expect_refusal({in_, elsewhere, out_},
                 {"argument 'B'", "expected an array on the host, got one on cuda:1"});
}

TEST_F(Refusals, ReadOnlyOutput) {
  out_.read_only = true;
  expect_refusal({in_, in_, out_}, {"argument 'C'", "writable", "read-only"});
}

TEST_F(Refusals, ImpossibleMemory) {
  expect_refusal({in_, view(nullptr, f32, {2, 3}), out_}, {"argument 'B'", "null pointer"});
  expect_refusal({in_, window(in_, 0, {2, 3}, {INT64_MIN, 1}), out_},
                 {"argument 'B'", "that memory can hold"});
}

TEST_F(Refusals, Overlap) {
  expect_refusal({in_, out_, out_}, {"argument 'C'", "overlaps 'B'", "in_place"});
  expect_refusal({window(out_, 2, {2, 3}), in_, out_}, {"argument 'C'", "overlaps 'A'"});
  expect_refusal({in_, in_, window(out_, 0, {2, 3}, {0, 1})},
                 {"argument 'C'", "do not overlap", "strides [0, 1]"});
  expect_refusal({in_, in_, window(out_, 0, {2, 3}, {2, 1})}, {"argument 'C'", "do not overlap"});
}

TEST(Sizes, AreSolvedFromShapes) {
  const Expr n = size_var("n");
  const Tensor x = placeholder({2 * n + 1}, f32, "x");
  const Kernel kernel = build({x, compute({n}, [&](const Expr& i) { return x(2 * i + 1); }, "odd")}, "host");
  Floats odd(3);
  kernel(counting(7), odd);
  EXPECT_THAT(odd, ElementsAre(1, 3, 5));
  expect_error<CallError>([&] { kernel(counting(8), odd); }, {"argument 'x'", "got [8]", "no whole n"});

  const Floats eleven(11);
  const std::vector<OutputInfo> outputs = kernel.outputs_for(std::array<CallArgument, 1>{eleven});
  ASSERT_EQ(outputs.size(), 1);
  EXPECT_EQ(outputs[0].position, 1);
  EXPECT_THAT(outputs[0].shape, ElementsAre(5));
  expect_error<CallError>([&] { (void)kernel.outputs_for({}); }, {"expected 1 input (x), got 0"});
}

TEST(Sizes, MustKeepReadsInBounds) {
  const Tensor x = placeholder({size_var("n")}, f32, "x");
  const Kernel kernel =
      build({x, compute({size_var("m")}, [&](const Expr& i) { return x(i); }, "head")}, "host");
  const Floats four = counting(4, 1);
  Floats two(2), five(5, -1);
  kernel(four, two);
  EXPECT_THAT(two, ElementsAre(1, 2));
  expect_error<CallError>([&] { kernel(four, five); }, {"n = 4 from 'x'", "m = 5 from 'head'"});
  EXPECT_THAT(five, Each(-1));
  expect_error<CallError>([&] { (void)kernel.outputs_for(std::array<CallArgument, 1>{four}); },
                          {"argument 'head'", "size 'm'", "pass the outputs"});
}

TEST(Sizes, AreShownApartFromEachOtherAndFromNumbers) {
  const Tensor x = placeholder({size_var("n"), size_var("n"), size_var("n_1"), size_var("7")}, f32, "x");
  const Kernel kernel =
      build({x, compute({1}, [](const Expr&) { return Expr(1.0F); }, "y")}, "opencl:generic");
  EXPECT_THAT(kernel.arguments()[0].extents, ElementsAre("n", "n_2", "n_1", "7_1"));
}

ir::Scalar pass(DType dtype, const CallArgument& number) {
  const ir::Signature signature{.name = "k", .arguments = {{"s", ir::Argument::Role::scalar, dtype}}};
  return targets::check_call(signature, std::span(&number, 1)).scalars[0];
}

TEST(Scalars, AreCheckedAgainstTheirRange) {
  EXPECT_EQ(pass(i8, -128).integer, -128);
  EXPECT_EQ(pass(u64, UINT64_MAX).integer, -1);
  EXPECT_EQ(pass(bool_, true).integer, 1);
  EXPECT_EQ(pass(f16, 3).real, 3);
  EXPECT_EQ(pass(f32, 0.1).real, 0.1F);
  EXPECT_EQ(pass(f16, -HUGE_VAL).real, -HUGE_VAL);
  expect_error<CallError>([] { pass(i8, 128); }, {"argument 's'", "range of i8, got 128"});
  expect_error<CallError>([] { pass(u32, -1); }, {"range of u32, got -1"});
  expect_error<CallError>([] { pass(i64, UINT64_MAX); }, {"range of i64, got 18446744073709551615"});
  expect_error<CallError>([] { pass(bool_, 2); }, {"range of bool, got 2"});
  expect_error<CallError>([] { pass(i32, 2.5); }, {"expected an integer", "got the float 2.5"});
  expect_error<CallError>([] { pass(f16, 1e6); }, {"range of f16"});
  expect_error<CallError>([] { pass(f32, Floats(1)); }, {"expected a number of type f32, got an array"});
}

TEST(Formulas, AgreeWithTheIr) {
  const ir::Exprs sizes = {ir::index_variable("m", {0, 1000}), ir::index_variable("n", {0, 1000})};
  std::mt19937 random(1);
  const auto draw = [&](size_t count) { return static_cast<int64_t>(random() % count); };
  for (int trial = 0; trial < 500; ++trial) {
    ir::Exprs pool = {sizes[0], sizes[1], draw(19) - 9};
    for (int step = 0; step < 5; ++step) {
      const ir::Expr a = pool.back(), b = pool[draw(pool.size())], c = pool[draw(pool.size())];
      const ir::Exprs choices = {a + b,
                                 b - a * 3,
                                 a * sizes[draw(2)],
                                 a / b,
                                 a % b,
                                 ir::minimum(a, b),
                                 ir::maximum(a, c),
                                 ir::select(ir::lt(a, b) || ir::eq(b, c), b, c),
                                 ir::select(!ir::le(a, c) && ir::ne(a, b), a, b)};
      pool.push_back(choices[draw(choices.size())]);
    }
    const runtime::Contract contract =
        targets::contract_of({.arguments = {{.shape = sizes}, {.shape = {pool.back()}}}, .sizes = sizes});
    const std::array values = {draw(30), draw(30)};
    ASSERT_TRUE(contract.shapes[1][0].is_valid(2));
    ASSERT_EQ(contract.shapes[1][0](values.data()),
              ir::evaluate(pool.back(), [&](const ir::Expr& var) { return values[var == sizes[0] ? 0 : 1]; }))
        << trial;
  }
}

}  // namespace
}  // namespace lanewise::testing
