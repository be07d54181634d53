#include <gtest/gtest.h>
#include <lanewise/lanewise.h>

#include <functional>
#include <random>

#include "dsl/recipes/recipes.h"
#include "ir/program.h"
#include "ir/visit.h"
#include "tests/support/correct.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

using I = const Expr&;

/// A kind of compute, at a size that makes each of its dimensions about `n`.
struct Kind {
  std::string name;
  std::function<Arguments(I n)> define;
  int64_t large;
  size_t launches = 1;  // at most, at the large size
};

void PrintTo(const Kind& kind, std::ostream* out) { *out << kind.name; }

Tensor input(const Shape& shape, const std::string& name = "X", DType type = f32) {
  return placeholder(shape, type, name);
}

Arguments product(I n, bool with_epilogue) {
  const Tensor A = input({n, n + 8}, "A"), B = input({n + 8, n + 4}, "B"), bias = input({n + 4}, "bias");
  const ReduceAxis k = reduce_axis(n + 8);
  const Tensor C = compute({n, n + 4}, [&](I i, I j) { return sum(A(i, k) * B(k, j), k); }, "C");
  if (!with_epilogue) return {A, B, C};
  return {A, B, bias, compute(C.shape(), [&](I i, I j) { return maximum(C(i, j) + bias(j), 0); }, "D")};
}

Tensor zero_padded(const Tensor& X, int pad) {
  const Shape in = X.shape();
  return compute(
      {in[0], in[1], in[2] + 2 * pad, in[3] + 2 * pad},
      [&](I b, I c, I y, I x) {
        return select(y >= pad && y < in[2] + pad && x >= pad && x < in[3] + pad, X(b, c, y - pad, x - pad),
                      0);
      },
      "padded");
}

Tensor box(const Tensor& X, int side, const std::string& name) {
  const ReduceAxis r = reduce_axis(side, "r"), s = reduce_axis(side, "s");
  return compute(
      {X.shape()[0] - (side - 1), X.shape()[1] - (side - 1)},
      [&](I y, I x) { return sum(X(y + r, x + s), {r, s}); }, name);
}

Arguments softmax(I rows, I n) {
  const Tensor X = input({rows, n});
  const ReduceAxis k = reduce_axis(n);
  const Tensor top = compute({rows}, [&](I i) { return reduce_max(X(i, k), k); }, "top");
  const Tensor E = compute({rows, n}, [&](I i, I j) { return exp(X(i, j) - top(i)); }, "E");
  return {X, compute({rows, n}, [&](I i, I j) { return E(i, j) / sum(E(i, k), k); }, "Y")};
}

Arguments small_products(I n, int side) {
  const Tensor A = input({n, side, side}, "A"), B = input({n, side, side}, "B");
  const ReduceAxis k = reduce_axis(side);
  return {A, B, compute(A.shape(), [&](I b, I i, I j) { return sum(A(b, i, k) * B(b, k, j), k); }, "C")};
}

Arguments depthwise(I images, I channels, I n) {
  const Tensor X = input({images, channels, n, n}), W = input({channels, 7, 7}, "W"), P = zero_padded(X, 3);
  const ReduceAxis r = reduce_axis(7, "r"), s = reduce_axis(7, "s");
  return {X, W,
          compute(
              X.shape(), [&](I b, I c, I y, I x) { return sum(P(b, c, y + r, x + s) * W(c, r, s), {r, s}); },
              "Y")};
}

Arguments convolution(int channels, I n, int filters) {
  const Tensor X = input({2, channels, n, n}), W = input({filters, channels, 3, 3}, "W"),
               P = zero_padded(X, 1);
  const ReduceAxis c = reduce_axis(channels, "c"), r = reduce_axis(3, "r"), s = reduce_axis(3, "s");
  const auto element = [&](I b, I f, I y, I x) {
    return sum(P(b, c, y + r, x + s) * W(f, c, r, s), {c, r, s});
  };
  return {X, W, compute({2, filters, n, n}, element, "Y")};
}

Arguments prefix_sums(const Shape& shape, int axis) {
  const Tensor X = input(shape);
  const auto element = [&](const Tensor& S, I i, I j) {
    return (axis == 0 ? select(i > 0, S(i - 1, j), 0) : select(j > 0, S(i, j - 1), 0)) + X(i, j);
  };
  return {X, recurrence(shape, f32, element, "S", {.axis = axis})};
}

Arguments all_pairs(I n) {
  const Tensor X = input({n, 2});
  const ReduceAxis j = reduce_axis(n, "j");
  return {X, compute({n}, [&](I i) { return sum(abs(X(i, 0) - X(j, 0)) + abs(X(i, 1) - X(j, 1)), j); }, "U")};
}

std::vector<Kind> kinds() {
  return {
      {"Product", [](I n) { return product(n, false); }, 4096},
      {"ProductWithEpilogue", [](I n) { return product(n, true); }, 4096},
      {"Gram",
       [](I n) -> Arguments {
         const Tensor A = input({n * 4, n});
         const ReduceAxis k = reduce_axis(n);
         return {A, compute({n * 4, n * 4}, [&](I i, I j) { return sum(A(i, k) * A(j, k), k); }, "G")};
       },
       1024},
      {"MinPlus",
       [](I n) -> Arguments {
         const Tensor A = input({n, n}, "A"), B = input({n, n}, "B");
         const ReduceAxis k = reduce_axis(n);
         return {A, B, compute({n, n}, [&](I i, I j) { return reduce_min(A(i, k) + B(k, j), k); }, "C")};
       },
       2048, 2},
      {"L1Distances",
       [](I n) -> Arguments {
         const Tensor A = input({n, 101}, "A"), B = input({n + 2, 101}, "B");
         const ReduceAxis k = reduce_axis(101);
         return {A, B, compute({n, n + 2}, [&](I i, I j) { return sum(abs(A(i, k) - B(j, k)), k); }, "D")};
       },
       3001},
      {"DeepProduct",
       [](I n) -> Arguments {
         const Tensor A = input({16, n * 64}, "A"), B = input({n * 64, 16}, "B");
         const ReduceAxis k = reduce_axis(n * 64);
         return {A, B, compute({16, 16}, [&](I i, I j) { return sum(A(i, k) * B(k, j), k); }, "C")};
       },
       4096, 2},
      {"SmallProducts", [](I n) { return small_products(n, 16); }, 262144},
      {"SmallOddProducts", [](I n) { return small_products(n, 13); }, 100003},
      {"Convolution", [](I n) { return convolution(8, n, 16); }, 448},
      {"StridedConvolution",
       [](I n) -> Arguments {
         const Tensor X = input({2, 4, n * 2 + 1, n * 2 + 1}), W = input({32, 4, 3, 3}, "W");
         const ReduceAxis c = reduce_axis(4, "c"), r = reduce_axis(3, "r"), s = reduce_axis(3, "s");
         const auto element = [&](I b, I f, I y, I x) {
           return sum(X(b, c, y * 2 + r, x * 2 + s) * W(f, c, r, s), {c, r, s});
         };
         return {X, W, compute({2, 32, n, n}, element, "Y")};
       },
       448},
      {"Depthwise", [](I n) { return depthwise(2, 3, n); }, 2048},
      {"StencilChain",
       [](I n) -> Arguments {
         const Tensor X = input({n + 8, n + 8});
         const Tensor slope = compute(
             {n + 6, n + 6}, [&](I y, I x) { return X(y + 2, x + 1) - X(y, x + 1) + X(y + 1, x + 2); },
             "slope");
         const Tensor energy =
             box(compute(
                     slope.shape(), [&](I y, I x) { return slope(y, x) * slope(y, x); }, "square"),
                 3, "energy");
         return {X, box(energy, 3, "Y")};
       },
       8192},
      {"ClampedStencil",
       [](I n) -> Arguments {
         const auto blur = [&](const Tensor& X, const std::string& name) {
           return compute(
               X.shape(),
               [&](I y, I x) {
                 return X(maximum(y - 1, 0), x) + X(y, minimum(x + 1, n - 1)) + X(minimum(y + 1, n - 1), x);
               },
               name);
         };
         const Tensor X = input({n, n});
         return {X, blur(blur(X, "once"), "twice")};
       },
       4096},
      {"Heat",
       [](I n) -> Arguments {
         const Tensor U = input({n + 2, 6, n * 8 + 2});
         return {U, compute(
                        {n, 4, n * 8},
                        [&](I z, I y, I x) {
                          return U(z, y + 1, x + 1) + U(z + 2, y + 1, x + 1) + U(z + 1, y, x + 1) +
                                 U(z + 1, y + 2, x + 1) + U(z + 1, y + 1, x) + U(z + 1, y + 1, x + 2);
                        },
                        "V")};
       },
       512},
      {"Transpose",
       [](I n) -> Arguments {
         const Tensor X = input({n, n + 32});
         return {X, compute({n + 32, n}, [&](I i, I j) { return X(j, i); }, "T")};
       },
       8192},
      {"Softmax", [](I n) { return softmax(n, n * 4); }, 1024},
      {"LongSoftmax", [](I n) { return softmax(n, n * 128); }, 1024},
      {"ColumnCentring",
       [](I n) -> Arguments {
         const Tensor X = input({n, n * 2});
         const ReduceAxis k = reduce_axis(n);
         return {X, compute(X.shape(), [&](I i, I j) { return X(i, j) * n - sum(X(k, j), k); }, "Y")};
       },
       2048},
      {"ColumnSums",
       [](I n) -> Arguments {
         const Tensor X = input({n * 16, n});
         const ReduceAxis k = reduce_axis(n * 16);
         return {X, compute({n}, [&](I j) { return sum(X(k, j), k); }, "S")};
       },
       2048, 2},
      {"WholeArgmax",
       [](I n) -> Arguments {
         const Tensor X = input({n * 8, n * 8}, "X", bf16);
         const ReduceAxis r = reduce_axis(n * 8, "r"), s = reduce_axis(n * 8, "s");
         return {X, compute({}, [&] { return argmax(X(r, s), {r, s}); }, "where")};
       },
       1024, 2},
      {"FewRowsTimesMatrix",
       [](I n) -> Arguments {
         const Tensor A = input({3, n}, "A", f16), B = input({n, n}, "B", f16);
         const ReduceAxis k = reduce_axis(n);
         return {A, B, compute({3, n}, [&](I i, I j) { return sum(A(i, k) * B(j, k), k); }, "C")};
       },
       8192},
      {"Substitution",
       [](I n) -> Arguments {
         const Tensor D = input({n, 16, 16}, "D", i32), P = input({n, 16, 16}, "P", i32);
         return {D, P,
                 recurrence(
                     P.shape(), i32,
                     [&](const Tensor& X, I b, I i, I j) {
                       const ReduceAxis k = reduce_axis(j);
                       return P(b, i, j) - sum(X(b, i, k) * D(b, k, j), k);
                     },
                     "X")};
       },
       262144},
      {"PrefixSums", [](I n) { return prefix_sums({n, n * 4}, 1); }, 4096},
      {"LongPrefixSums", [](I n) { return prefix_sums({n, n * 16 + 1}, 1); }, 1024},
      {"PrefixSumsDownColumns", [](I n) { return prefix_sums({n * 16, n}, 0); }, 1024},
      {"AllPairs", all_pairs, 8192},
      {"TwoOutputs",
       [](I n) -> Arguments {
         const Tensor X = input({n, n}), bias = input({n}, "bias");
         const Tensor Z = compute(X.shape(), [&](I i, I j) { return X(i, j) + bias(j); }, "Z");
         return {X, bias, Z, compute(X.shape(), [&](I i, I j) { return Z(i, j) > 0; }, "positive")};
       },
       4096},
  };
}

class Recipes : public ::testing::TestWithParam<Kind> {
 protected:
  static void expect_right(const Arguments& arguments, const std::string& target, Knobs& knobs,
                           int64_t n = 0) {
    const Schedule s = dsl::apply_recipes(Schedule(arguments), machine_of(target), knobs);
    SCOPED_TRACE(s.trace().str());
    expect_correct(
        s, {.sizes = n > 0 ? std::map<std::string, int64_t>{{"n", n}} : std::map<std::string, int64_t>{},
            .runners = {"simulate:" + target}});
  }
};

TEST_P(Recipes, GiveTheAnswerAtEvenOddAndRunTimeSizes) {
  Knobs defaults;
  expect_right(GetParam().define(24), "cuda:sm_90", defaults);
  expect_right(GetParam().define(19), "rocm:gfx900", defaults);
  expect_right(GetParam().define(size_var("n")), "cuda:sm_90", defaults, 20);
  expect_correct(Schedule(GetParam().define(13)), {.runners = compiled_targets()});
}

TEST_P(Recipes, GiveTheAnswerWhateverTheKnobsSay) {
  std::mt19937 random(7);
  const Arguments arguments = GetParam().define(18);
  Settings settings;
  for (int round = 0; round < 4; ++round) {
    Knobs knobs(settings);
    expect_right(arguments, "cuda:sm_90", knobs);
    for (const Knobs::Knob& knob : knobs.asked())
      settings[knob.name] = knob.options[random() % knob.options.size()];
  }
}

TEST_P(Recipes, FuseAndSuitAmdAtLargeSizes) {
  for (const char* target : {"rocm:gfx900", "rocm:gfx942", "rocm:gfx1100"}) {
    const Kernel kernel = build(GetParam().define(GetParam().large), target);
    SCOPED_TRACE(target);
    EXPECT_LE(kernel.program().launches.size(), GetParam().launches);
    for (const LaunchResources& launch : kernel.resources()) EXPECT_EQ(launch.spill_bytes, 0);
    for (const auto& access : kernel.report().accesses) EXPECT_LE(access.bank_ways, 1) << access.tensor;
  }
}

INSTANTIATE_TEST_SUITE_P(For, Recipes, ::testing::ValuesIn(kinds()),
                         [](const auto& kind) { return kind.param.name; });

TEST(RecipesOnAmd, WeightsThatDifferByThreadTakeOneRegisterEach) {
  const Kernel kernel = build(depthwise(64, 192, 56), "rocm:gfx1100");
  EXPECT_EQ(kernel.resources()[0].spill_bytes, 0);
  EXPECT_LT(kernel.resources()[0].registers.value(), 4 * 49);
}

TEST(RecipesOnNvidia, ASmallFilterIsCopiedAsItIsStored) {
  const ir::Program program = lowered(auto_schedule(convolution(32, 56, 256), "cuda:sm_90"), "cuda:sm_90");
  ir::for_each_stmt(program.launches[0].body, [](const ir::Stmt& s) {
    const auto* store = ir::as<ir::Store>(s);
    EXPECT_FALSE(store != nullptr && store->buffer->space == shared) << "a copy goes through registers";
  });
  EXPECT_GT(count_statements<ir::AsyncCopy>(program.launches[0].body), 0);
  for (const int channels : {1, 3, 130})
    expect_correct(auto_schedule(convolution(channels, 14, 8), "cuda:sm_90"),
                   {.runners = {"simulate:cuda:sm_90"}});
}

TEST(RecipesOnNvidia, FewLongSequencesLoadThroughARing) {
  const Schedule s = auto_schedule(prefix_sums({64, 65536}, 1), "cuda:sm_90");
  EXPECT_GT(count_statements<ir::AsyncCopy>(lowered(s, "cuda:sm_90").launches[0].body), 0);
}

TEST(RecipeScope, InlinesALongChainWhole) {
  const Tensor X = input({8}, "X", i32);
  Tensor last = X;
  for (int n = 0; n < 170; ++n) last = compute({8}, [&](I i) { return (last(i) ^ n) + 1; });
  const Schedule s = auto_schedule({X, last}, "host");
  EXPECT_EQ(s.stages().size(), 1);
  expect_correct(s);
}

TEST(RecipeScope, LeavesAScheduledStageAndItsProducersAsWritten) {
  const Tensor X = input({64});
  const Tensor twice = compute({64}, [&](I i) { return X(i) * 2; }, "twice");
  const Tensor Y = compute({64}, [&](I i) { return twice(i) + 1; }, "Y");
  Schedule s({X, Y});
  s.bind_thread(s.loops(Y)[0], block_x);
  const Kernel kernel = build(s, "cuda:sm_90");
  ASSERT_EQ(kernel.program().launches.size(), 2);
  EXPECT_GT(kernel.program().launches[0].threads(), 1);
  EXPECT_EQ(kernel.program().launches[1].threads(), 1);
  expect_correct(s);
}

}  // namespace
}  // namespace lanewise::testing
