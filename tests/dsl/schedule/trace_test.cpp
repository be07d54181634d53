#include "tests/support/values.h"

namespace lanewise::testing {
namespace {

struct Pipeline {
  explicit Pipeline(int64_t rows) : A(placeholder({rows, 32}, f32, "A")) {}

  Tensor A;
  ReduceAxis k = reduce_axis(32, "k");
  Tensor P = compute(A.shape(), [&](const auto& i, const auto& j) { return A(i, j) + 1; }, "P");
  Tensor Q = compute(A.shape(), [&](const auto& i, const auto& j) { return P(i, j) * 2; }, "Q");
  Tensor S = compute({A.shape()[0]}, [&](const auto& i) { return sum(Q(i, k), k); }, "S");
  Tensor T = compute(S.shape(), [&](const auto& i) { return S(i) - 1; }, "T");
  Tensor U = compute(S.shape(), [&](const auto& i) { return -T(i); }, "U");
  Schedule s{{A, U}};

  /// Uses every primitive and option of the first trace format.
  const Schedule& scheduled() {
    s.compute_inline(P);
    const auto [part, step, term] = s.split(s.loops(S)[1], {2, infer, 4});
    const Tensor partial = s.rfactor(part);
    const Loop row = s.loops(partial)[1];
    s.reorder(row, part);
    s.bind_thread(s.fuse(row, part), block_x);
    s.compute_at(Q, term, {local, true});
    s.cache_local(s.cache_shared(A, step, {.order = {1, 0}, .layout = padded(1)}), term);
    s.pipeline(step, 3);
    s.unroll(step);
    s.reverse_compute_inline(T);
    const auto [outer, inner] = s.split(s.loops(S)[0], 2);
    s.reverse_compute_at(U, outer);
    s.vectorize(inner);
    s.cache_write(U, outer, {shared});
    return s;
  }
};

std::filesystem::path fixture() { return LANEWISE_FORMAT_1 "/traces/five_stages.every_stage_step.json"; }

TEST(Trace, PrintsAsAPythonFunction) {
  EXPECT_EQ(Pipeline(6).scheduled().trace().str(), R"(import lanewise as lw


def schedule(s):
    A, U, P, Q, S, T = s.tensors()
    i, k = s.loops(S)
    s.compute_inline(P)
    k0, k1, k2 = s.split(k, [2, None, 4])
    S_partial = s.rfactor(k0)
    k0, i_1, k1, k2 = s.loops(S_partial)
    i, k0_parts = s.loops(S)
    s.reorder(i_1, k0)
    i_k0 = s.fuse(i_1, k0)
    s.bind_thread(i_k0, lw.block_x)
    s.compute_at(Q, k2, scope=lw.local, slide=True)
    A_shared = s.cache_shared(A, k1, order=(1, 0), layout=lw.padded(1))
    A_local = s.cache_local(A_shared, k2)
    s.pipeline(k1, 3)
    s.unroll(k1)
    s.reverse_compute_inline(T)
    io, ii = s.split(i, 2)
    s.reverse_compute_at(U, io)
    s.vectorize(ii)
    s.cache_write(U, io, scope=lw.shared)
)");
}

TEST(Trace, NamesBecomeDistinctIdentifiers) {
  const Tensor A = placeholder({4}, f32, "lambda");
  const Tensor B = compute_indexed({4}, [&](const Indices& at) { return A.at(at); }, "1\nimport os", {"s"});
  Schedule s({A, B});
  s.unroll(s.loops(B)[0]);
  expect_mentions(s.trace().str(),
                  {"lambda_1, x1_import_os = s.tensors()", "(s_1,) = s.loops(", "s.unroll(s_1)"});
}

TEST(Trace, ReplaysFromAFileOntoAnotherSize) {
  const std::filesystem::path path = ::testing::TempDir() + "replayed_trace.json";
  Pipeline(6).scheduled().trace().save(path);
  Pipeline other(11);
  other.s.replay(Trace::load(path));
  std::filesystem::remove(path);
  EXPECT_EQ(other.s.str(), Pipeline(11).scheduled().str());
  EXPECT_EQ(other.s.trace().str(), Pipeline(6).scheduled().trace().str());
  expect_values(other.s, all(-127), {.inputs = {{"A", all(1)}}});
}

TEST(Trace, OfTheFirstFormatStillReplays) {
  Pipeline pipeline(6);
  pipeline.s.replay(Trace::load(fixture()));
  EXPECT_EQ(pipeline.s.str(), Pipeline(6).scheduled().str());
}

TEST(Trace, ReplayAppliesAllStepsOrNone) {
  const Trace good = Trace::load(fixture());
  Pipeline pipeline(6);
  const auto refused = [&](const std::function<void(Trace::Step&)>& damage, size_t step,
                           const std::string& reason) {
    Trace trace = good;
    damage(trace.steps.at(step - 1));
    expect_refusal(pipeline.s, [&] { pipeline.s.replay(trace); },
                   {"replay: step " + std::to_string(step), reason});
  };
  refused([](Trace::Step& step) { step.numbers[0] = 0; }, 2, "at least 1, not 0");
  refused([](Trace::Step& step) { step.loops[0].id = 999; }, 4, "there is no i");
  refused([](Trace::Step& step) { step.word = "block_w"; }, 6, "does not take \"block_w\"");
  refused([](Trace::Step& step) { step.word = "skewed"; }, 8, "does not take \"skewed\"");
  refused([](Trace::Step& step) { step.numbers[0] += int64_t{1} << 32; }, 10, "4294967299");
  refused([](Trace::Step& step) { step.primitive = "tile"; }, 11, "is not a primitive");

  Map map(4, f32, plus_one);
  expect_refusal(map.s, [&] { map.s.replay(good); }, {"the trace is for 6 tensors", "this schedule has 2"});
  pipeline.s.compute_inline(pipeline.P);
  expect_refusal(pipeline.s, [&] { pipeline.s.replay(good); }, {"already has steps"});
}

TEST(Trace, AFileThatCannotBeReadSaysWhy) {
  const std::string text = Trace::load(fixture()).to_json();
  const auto with = [&](const std::string& from, const std::string& to) {
    return std::string(text).replace(text.find(from), from.size(), to);
  };
  const auto refused = [](const std::string& json, const std::string& reason) {
    expect_error<Error>([&] { Trace::from_json(json); }, {"cannot read the trace", reason});
  };
  refused(text.substr(0, text.size() / 2), "damaged");
  refused("[]", "not a Lanewise trace");
  refused(std::string(1'000'000, '['), "nested more deeply");
  refused(with("\"version\": 1", "\"version\": 2"), "upgrade Lanewise");
  refused(with("\"slide\": false", "\"slide\": []"), "damaged");
  refused(with("\"numbers\": []", "\"numbers\": [2.5]"), "2.5");
  // The script must hold no code from the file.
  refused(with("\"unroll\"", "\"x(); print\""), "damaged");
  refused(with("\"block_x\"", "\"x); print(1\""), "damaged");
  expect_error<Error>([] { Trace::load("no/such/trace.json"); }, {"cannot read no/such/trace.json"});
  expect_error<Error>([] { Trace().save("no/such/trace.json"); }, {"cannot write no/such/trace.json"});
  expect_error<Error>([] { Trace().save("."); }, {"cannot write .", "not a regular file"});
}

}  // namespace
}  // namespace lanewise::testing
