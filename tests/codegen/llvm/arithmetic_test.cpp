#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ir/printer.h"
#include "ir/visit.h"
#include "tests/support/correct.h"
#include "tests/support/hand_launch.h"

namespace lanewise::testing {
namespace {

using ir::Expr;
using ir::Op;
using ir::Scalar;

constexpr std::array all_types = {f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool_};
constexpr int samples = 32;

/// The awkward values of a type, then random ones.
std::vector<Scalar> sample_values(DType type) {
  std::vector<Scalar> values = {ir::lowest(type), ir::highest(type)};
  if (is_float(type)) {
    for (const double value :
         {0.0,       1.0,     -1.0,     0.5,      2.5,       -3.5,   255.5,       -129.0,
          65519.0,   65520.0, 0x1p31,   -0x1p31,  0x1p32,    0x1p63, 0x1p64,      0x1p-25,
          0x1.8p-24, 1e-40,   0x1.01p0, 0x1.03p0, 0x1.002p0, 3.4e38, std::nan("")}) {
      values.push_back(ir::convert({.real = value}, f64, type));
    }
  } else {
    for (const int64_t value : {0, 1, -1, 2, -2, 3, -3, 7, 8, -8, 15, 16, 31, 32, 63, 64, 16777217}) {
      values.push_back(ir::convert({.integer = value}, i64, type));
    }
  }
  std::mt19937_64 random(1);
  while (values.size() < samples) {
    values.push_back(is_float(type)
                         ? ir::convert({.real = std::normal_distribution(0.0, 100.0)(random)}, f64, type)
                         : ir::convert({.integer = static_cast<int64_t>(random())}, i64, type));
  }
  return values;
}

ir::Exprs operations(const Expr& a, const Expr& b) {
  const DType type = a->dtype();
  ir::Exprs results;
  for (const DType to : all_types) {
    if (to == f32 || type == f32 || (!is_storage_float(to) && !is_storage_float(type)))
      results.push_back(ir::cast(to, a));
  }
  if (is_storage_float(type))
    return {results[0], ir::select(ir::lt(ir::cast(f32, a), ir::cast(f32, b)), a, b)};
  std::vector binary = {Op::Eq, Op::Ne};
  std::vector<Op> unary;
  if (type != bool_) {
    binary.insert(binary.end(), {Op::Add, Op::Sub, Op::Mul, Op::Div, Op::Min, Op::Max, Op::Lt, Op::Le});
    unary = {Op::Neg, Op::Abs};
  }
  if (is_float(type)) {
    binary.insert(binary.end(), {Op::FMin, Op::FMax});
    unary.insert(unary.end(), {Op::Floor, Op::Ceil, Op::Round, Op::Sqrt});
    results.push_back(ir::fma(a, b, a));
  } else {
    binary.insert(binary.end(), {Op::And, Op::Or, Op::Xor});
    unary.push_back(Op::Not);
  }
  if (is_integer(type)) {
    binary.insert(binary.end(), {Op::Mod, Op::Shl, Op::Shr});
    for (const int64_t value :
         {int64_t{8}, int64_t{7}, int64_t{-4}, int64_t{-1}, int64_t{0}, ir::lowest(type).integer}) {
      const Expr divisor =
          ir::broadcast(ir::constant(type, ir::convert({.integer = value}, i64, type)), a->type.lanes);
      results.insert(results.end(), {a / divisor, a % divisor});
    }
  }
  for (const Op op : binary) results.push_back(ir::binary(op, a, b));
  for (const Op op : unary) results.push_back(ir::unary(op, a));
  results.push_back(ir::select(ir::ne(a, b), a, b));
  return results;
}

/// Every operation of a type on every pair of its samples.
class AllOperations {
 public:
  AllOperations(DType type, int lanes) : kernel(samples * samples / lanes / 4, 4), lanes_(lanes) {
    std::vector<Scalar> left, right;
    const std::vector<Scalar> values = sample_values(type);
    for (const Scalar& a : values) {
      left.insert(left.end(), samples, a);
      right.insert(right.end(), values.begin(), values.end());
    }
    const Expr first = (kernel.thread * 4 + kernel.block) * lanes;
    const auto input = [&](const auto& list) {
      return ir::load(kernel.global(type, list), {first}, ir::boolean(true), lanes);
    };
    const Expr a = input(left);
    for (const Expr& e : operations(a, input(right))) {
      const ir::Buffer out = kernel.global(e->dtype(), int64_t{samples} * samples);
      if (e->type.bytes() <= 16) {
        kernel.add(ir::Store{out, {first}, e});
      } else {
        for (int lane = 0; lane < lanes; ++lane)
          kernel.add(ir::Store{out, {first + lane}, ir::extract(e, lane)});
      }
      outputs_.emplace_back(e, out);
    }
  }

  void check(const std::string& target) {
    kernel.run(target);
    for (const auto& [e, out] : outputs_) {
      for (int n = 0; n < samples * samples; ++n) {
        const Scalar want = expected(e, n), got = kernel.at(out, n);
        if (got.integer == want.integer &&
            (got.real == want.real || (std::isnan(got.real) && std::isnan(want.real))))
          continue;
        ADD_FAILURE() << target << ", " << lanes_ << " lanes, pair " << n << ": " << ir::to_string(e)
                      << " gave " << got.integer << "/" << got.real << ", not " << want.integer << "/"
                      << want.real;
        break;
      }
    }
  }

  HandLaunch kernel;

 private:
  [[nodiscard]] Scalar expected(const Expr& e, int n) const {
    if (e->op == Op::Load) return kernel.at(e->buffer, n);
    if (e->op == Op::Const) return e->value;
    if (e->op == Op::Pack) return expected(e->args[0], n);
    std::vector<Scalar> operands;
    for (const Expr& operand : e->args) operands.push_back(expected(operand, n));
    return ir::apply(e->op, e->dtype(), e->args.back()->dtype(), operands);
  }

  int lanes_;
  std::vector<std::pair<Expr, ir::Buffer>> outputs_;
};

class Arithmetic : public ::testing::TestWithParam<DType> {};

TEST_P(Arithmetic, AgreesWithTheDefinition) {
  for (const int lanes : {1, 2, 16 / size_of(GetParam())}) {
    for (const std::string& target : compiled_targets()) {
      if (!target.starts_with("host:")) AllOperations(GetParam(), lanes).check(target);
    }
  }
}

TEST_P(Arithmetic, BuildsForGpusWithoutAStack) {
  const AllOperations all(GetParam(), std::min(4, 16 / size_of(GetParam())));
  for (const char* target : {"cuda:sm_70", "cuda:sm_120"})
    EXPECT_EQ(count_lines(all.kernel.compile(target).image, ".local"), 0);
  for (const char* target : {"rocm:gfx900", "rocm:gfx1201"})
    EXPECT_EQ(all.kernel.compile(target).launches[0].spill_bytes, 0);
}

INSTANTIATE_TEST_SUITE_P(Types, Arithmetic, ::testing::ValuesIn(all_types),
                         [](const auto& type) { return std::string(name_of(type.param)); });

TEST(Indices, DivisionRoundsDownAtEitherWidth) {
  for (const int bits : {32, 64}) {
    HandLaunch kernel(19, 9);
    kernel.launch.index_bits = bits;
    const Expr x = kernel.thread - 9, y = kernel.block - 4;
    const ir::Exprs cases = {(x * 6 + 1) / 3,
                             (x - 3) % 4,
                             x / 4,
                             x / 7,
                             x % 7,
                             x / -4,
                             x % -3,
                             x / y,
                             x % y,
                             x / kernel.block,
                             x % kernel.block,
                             kernel.thread / kernel.block,
                             kernel.thread % (kernel.block + 1),
                             ir::minimum(x * y, 5)};
    const int64_t count = std::ssize(cases);
    const ir::Buffer out = kernel.global(i64, count * 19 * 9);
    for (int64_t n = 0; n < count; ++n) {
      kernel.add(ir::Store{out, {(kernel.block * 19 + kernel.thread) * count + n}, ir::cast(i64, cases[n])});
    }
    for (const std::string& target : compiled_targets()) {
      kernel.run(target);
      for (int64_t n = 0; n < count * 19 * 9; ++n) {
        const auto value_of = [&](const Expr& var) {
          return var == kernel.block ? n / count / 19 : n / count % 19;
        };
        ASSERT_EQ(kernel.at(out, n).integer, ir::evaluate(cases[n % count], value_of))
            << ir::to_string(cases[n % count]);
      }
    }
  }
}

TEST(LlvmIndices, KnownSignsAndPowersOfTwoNeedNoCorrection) {
  HandLaunch kernel(100);
  kernel.add(ir::Store{kernel.global(f32, 100),
                       {kernel.thread / 7 + (kernel.thread * 3 - 50) / 8 + 7},
                       ir::constant(f32, 1.0)});
  const std::string llvm = kernel.compile("cuda:sm_90").sources["llvm"];
  EXPECT_EQ(count_lines(llvm, "udiv"), 1) << llvm;
  EXPECT_EQ(count_lines(llvm, "select") + count_lines(llvm, "xor"), 0) << llvm;
}

}  // namespace
}  // namespace lanewise::testing
