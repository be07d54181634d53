// Tensors, sizes, scalars, outputs and in-place pairs.
#include "targets/build/build.h"
#include "targets/tune/tune.h"
#include "tests/support/examples.h"
#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

TEST(Tensors, MistakesNameTheTensor) {
  const Tensor A = placeholder({4, 4}, f32, "A");
  expect_error<DefinitionError>([] { placeholder({-1}, f32, "X"); }, {"a dimension of X is -1"});
  expect_error<DefinitionError>([] { placeholder({2.5}, f32, "X"); },
                                {"a dimension of X must be an integer"});
  expect_error<DefinitionError>([] { placeholder({scalar(i32, "s")}, f32, "X"); }, {"made of size_vars"});
  expect_error<DefinitionError>([&] { A(0); }, {"A has 2 dimensions, but is read with 1"});
  expect_error<DefinitionError>([] { compute({4, 4}, [](const auto& i) { return i; }, "B"); },
                                {"B has 2 dimensions, but its function takes 1"});
}

TEST(Arguments, MistakesAreRefusedWhenTheScheduleIsMade) {
  const Tensor A = placeholder({4}, f32, "A");
  const ScalarArgument alpha = scalar(f32, "alpha");
  const Tensor B = compute({4}, [&](const auto& i) { return alpha * A(i); }, "B");
  const auto refused = [](const Arguments& arguments, const std::string& reason) {
    expect_error<DefinitionError>([&] { return Schedule(arguments); }, {reason});
  };
  refused({alpha, B}, "B reads A, which is missing from the kernel's arguments");
  refused({A, B}, "B reads alpha, which is missing");
  refused({A, alpha}, "a kernel needs an output");
  refused({A, A, alpha, B}, "A is listed twice");
  refused({compute({4}, [](const auto& i) { return i + size_var("n"); }, "C")}, "C needs the size n");
}

TEST(Arguments, MayBeAnyListOfTensors) {
  const Tensor A = placeholder({3}, f32, "A");
  const Tensor B = compute({3}, [&](const auto& i) { return A(i) + 1; }, "B");
  const auto expect_accepted = [&](const auto& list) {
    expect_values(Schedule(list), listed({1, 2, 3}), {.inputs = {{"A", counting_from(0)}}});
    EXPECT_EQ(auto_schedule(list, "host").tensors().size(), 2);
    EXPECT_EQ(build(list, "host").source(), build({A, B}, "host").source());
    static_assert(requires { tune(list, "host"); });
  };
  expect_accepted(std::vector<Tensor>{A, B});
  expect_accepted(std::vector<Argument>{A, B});
  expect_accepted(Arguments{A, B});
}

TEST(Arguments, ScalarsSizesAndSeveralOutputs) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({2 * n + 1}, f32, "A"), unused = placeholder({3}, u8, "unused");
  const ScalarArgument alpha = scalar(f16, "alpha"), shift = scalar(i64, "shift"),
                       flag = scalar(bool_, "flag");
  const Tensor B =
      compute({n}, [&](const auto& i) { return alpha * A(clamp(2 * i + shift, 0, 2 * n)); }, "B");
  const Tensor C = compute({n}, [&](const auto& i) { return select(flag, B(n - 1 - i), 0) + n; }, "C");
  const Schedule s({B, A, alpha, unused, shift, flag, C});
  expect_values(
      s, listed({15, 13, 9}),
      {.sizes = {{"n", 3}},
       .inputs = {{"A", counting_from(0)}, {"alpha", all(2)}, {"shift", all(3)}, {"flag", all(1)}}});
}

TEST(Arguments, TensorsMayBeEmptyOrHaveNoDimensions) {
  const Tensor X = placeholder({}, f32, "X"), none = placeholder({0, 3}, f32, "none");
  const Tensor empty = compute({0, 3}, [&](const auto& i, const auto& j) { return none(i, j); }, "empty");
  const Tensor Y = compute({}, [&] { return X() + 1; }, "Y");
  expect_values(Schedule({X, none, empty, Y}), all(3), {.inputs = {{"X", all(2)}}});
}

TEST(Arguments, AnyNameBuildsOnEveryTarget) {
  Arguments arguments;
  std::vector<Tensor> inputs;
  for (const char* name :
       {"kernel", "local", "half", "float4", "min", "t0", "a.b", "größe", "", "*/ \"\n", "min"})
    arguments.emplace_back(inputs.emplace_back(placeholder({3, 4}, f32, name)));
  const ReduceAxis k = reduce_axis(2, "i");
  const auto element = [&](const Indices& at) {
    Expr total = 0;
    for (const Tensor& input : inputs) total = total * 2 + input.at(at);
    return sum(total + k, k);
  };
  const Tensor out = compute_indexed({3, 4}, element, "barrier", {"i", "i"});
  arguments.emplace_back(out);
  Schedule s(arguments);
  const Loop row = s.loops(out)[0];
  s.bind_thread(s.loops(out)[1], thread_x);
  for (const size_t n : {1, 6, 9}) s.cache_shared(inputs[n], row);
  s.cache_local(inputs[7], row);
  Runners runners = default_runners();
  runners.insert(runners.end(), {"build:cuda:sm_90", "build:rocm:gfx900"});
  expect_correct(s, {.runners = runners});
}

TEST(InPlace, AnElementwiseUpdateRunsOnceAndNeedsNoCopy) {
  const Map map(10, i32, plus_one);
  Schedule s({map.A, map.B}, {.in_place = {{map.B, map.A}}});
  spread(s, s.loops(map.B)[0], 2, 4);
  EXPECT_TRUE(lowered(s).workspace.empty());
  expect_values(s, counting_from(1), {.inputs = {{"A", counting_from(0)}}, .in_place = true});
}

TEST(InPlace, AnInputThatIsStillNeededIsCopiedAside) {
  const Expr n = size_var("n");
  const Tensor A = placeholder({n, n}, f32, "A");
  const Tensor T = compute({n, n}, [&](const auto& i, const auto& j) { return A(j, i); }, "T");
  const Tensor B = compute({n, n}, [&](const auto& i, const auto& j) { return A(i, j) + 1; }, "B");
  const Tensor later = compute({n}, [&](const auto& i) { return A(i, i) * B(i, i); }, "later");
  const CheckOptions options = {.sizes = {{"n", 19}}, .in_place = true};
  expect_correct(Schedule({A, T}, {.in_place = {{T, A}}}), options);
  expect_correct(Schedule({A, B, later}, {.in_place = {{B, A}}}), options);
}

TEST(InPlace, TermsOfAReductionAcrossThreadsReadACopy) {
  const Tensor A = placeholder({3}, i32, "A"), W = placeholder({40}, i32, "W");
  const ReduceAxis k = reduce_axis(40, "k");
  const Tensor B = compute({3}, [&](const auto& i) { return sum(A(i) * W(k), k); }, "B");
  Schedule s({A, W, B}, {{{B, A}}});
  s.bind_thread(s.loops(B)[1], thread_x);
  expect_values(s, counting_from(40, 40),
                {.inputs = {{"A", counting_from(1)}, {"W", all(1)}}, .in_place = true});
}

TEST(InPlace, IndicesAndExtentsComeFromACopyOnlyIfSpareThreadsRepeatAPoint) {
  const Tensor A = placeholder({12}, i32, "A"), T = placeholder({16}, i32, "T");
  using Function = std::function<Expr(const Expr&)>;
  const Function look_up = [&](const Expr& i) { return T(A(i) & 15); };
  const Function count = [&](const Expr& i) { return sum(T(1), reduce_axis(A(i), "k")); };
  for (const Function& element : {look_up, count}) {
    for (const bool overlapping : {false, true}) {
      const Tensor B = compute({12}, element, "B");
      Schedule s({A, T, B}, {{{B, A}}});
      const Loop inner = s.split(s.loops(B)[0], 5)[1];
      s.bind_thread(overlapping ? s.split(inner, 4)[1] : inner, thread_x);
      EXPECT_EQ(lowered(s).launches.size(), overlapping ? 2U : 1U);
      expect_values(s, counting_from(0, 2),
                    {.inputs = {{"A", counting_from(0)}, {"T", counting_from(0, 2)}}, .in_place = true});
    }
  }
}

TEST(InPlace, PairsAnOutputWithOneInputLikeIt) {
  const Map map(4, f32, plus_one), narrow(4, f16, plus_one);
  const auto refused = [](const Map& of, const ScheduleOptions& options, const std::string& reason) {
    expect_error<DefinitionError>([&] { return Schedule({of.A, of.B}, options); }, {reason});
  };
  refused(map, {{{map.A, map.B}}}, "A is not one of the kernel's outputs");
  refused(map, {{{map.B, narrow.A}}}, "A is not one of the kernel's inputs");
  refused(map, {{{map.B, map.A}, {map.B, map.A}}}, "twice");
  refused(narrow, {{{narrow.B, narrow.A}}}, "one is f32[4], and the other f16[4]");
}

}  // namespace
}  // namespace lanewise::testing
