// MI200's f16 and bf16 matrix instructions flush subnormals.
#include <lanewise/lanewise.h>

#include "tests/support/errors.h"
#include "tests/support/matrix_examples.h"

namespace lanewise::testing {
namespace {

using ::testing::ContainsRegex;
using ::testing::Each;
using ::testing::FloatNear;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr int64_t side = 64;
constexpr const char* flushing = "v_mfma_f32_[0-9x]+b?f16|v_dot2";

/// The bits of every element of A and of B, and what 64 of their products add up to.
struct Product {
  DType type;
  uint16_t a, b;
  float sum;
};
constexpr Product products[] = {
    {f16, 0x01f7, 0x63d0, 503 * 0x1p-24F * 1000 * side},  // 3e-5 and 1000 give 1.92
    {f16, 0x63d0, 0x81f7, -503 * 0x1p-24F * 1000 * side},
    {bf16, 0x0008, 0x7180, 0x1p-24F},   // 2^-130 and 2^100
    {bf16, 0x1c80, 0x1c80, 0x1p-134F},  // 2^-70 twice: only the sum is subnormal
};

/// The results on the host, then those of the interpreter.
std::vector<float> multiply(const Schedule& s, const Product& product, const std::string& machine) {
  const std::vector<uint16_t> a(side * side, product.a), b(side * side, product.b);
  std::vector<float> c(2 * side * side, -1);
  const auto arguments = [&](size_t half) {
    return std::array<CallArgument, 3>{view(a, {side, side}).as(product.type),
                                       view(b, {side, side}).as(product.type),
                                       view(&c[half * side * side], f32, {side, side})};
  };
  build(s, "host:" + machine).call(arguments(0));
  simulate(s, arguments(1), {"rocm:" + machine});
  return c;
}

TEST(Mi200, KeepsSubnormalsByDefault) {
  for (const Product& product : products) {
    const Arguments arguments = matmul(side, side, side, {product.type});
    for (const Schedule& s : {auto_schedule(arguments, "rocm:gfx90a"), tensorized(arguments)}) {
      EXPECT_THAT(multiply(s, product, "gfx90a"),
                  Each(FloatNear(product.sum, std::abs(product.sum) * 1e-6F)));
      EXPECT_THAT(build(s, "rocm:gfx90a").source("asm"),
                  ::testing::AllOf(HasSubstr("v_mfma_f32_16x16x4f32"), Not(ContainsRegex(flushing))));
    }
  }
}

TEST(Mi200, FlushesThemWhenAllowedAndSoDoItsModels) {
  for (const Product& product : products) {
    const Schedule s = tensorized(matmul(side, side, side, {product.type}));
    EXPECT_THAT(multiply(s, product, "gfx90a:flush+"), Each(0));
    EXPECT_THAT(multiply(s, product, "gfx942"), Each(Not(0)));
    EXPECT_THAT(build(s, "rocm:gfx90a:flush+:xnack-").source("asm"), ContainsRegex(flushing));
    expect_correct(s, {.runners = {"host:gfx90a:flush+"}});
  }
  expect_error<BuildError>([] { machine_of("rocm:gfx942:flush+"); }, {"'gfx942:flush+'", "gfx90a"});
}

/// LLVM can join two multiply-adds of f16 into v_dot2, which flushes too.
TEST(Mi200, OrdinaryArithmeticTakesNoInstructionThatFlushes) {
  const Tensor a = placeholder({256, 4096}, f16, "A"), x = placeholder({4096}, f16, "x");
  const ReduceAxis k = reduce_axis(4096, "k");
  const Tensor y = compute({256}, [&](const Expr& i) { return sum(a(i, k) * x(k), k); }, "y");
  EXPECT_THAT(build({a, x, y}, "rocm:gfx90a").source("asm"), Not(ContainsRegex(flushing)));
  EXPECT_THAT(build(matmul(256, 256, 256, {f32}), "rocm:gfx90a", {Precision::split}).source("asm"),
              Not(HasSubstr("v_mfma")));
}

}  // namespace
}  // namespace lanewise::testing
